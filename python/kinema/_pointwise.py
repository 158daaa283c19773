"""Ops on each element, with broadcasting."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _engine, _exchange, _indexing
from ._arguments import FLOATING, HALF, require
from ._engine import DType, TensorBase

if TYPE_CHECKING:
    from ._tensor import Operand, Tensor

__all__ = [
    "add", "sub", "mul", "div", "true_divide", "floor_divide", "remainder", "fmod", "pow", "neg", "abs", "sign",
    "reciprocal", "square", "sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "logaddexp",
    "xlogy", "logit", "erf", "erfinv", "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "hypot", "sinc", "sinh",
    "cosh", "tanh", "asinh", "acosh", "atanh", "deg2rad", "rad2deg", "sigmoid", "relu", "floor", "ceil", "trunc",
    "round", "frac", "lerp", "addcmul", "addcdiv", "eq", "ne", "lt", "le", "gt", "ge", "isfinite", "isnan", "isinf",
    "isclose", "maximum", "minimum", "clamp", "clip", "clamp_min", "clamp_max", "masked_fill", "nan_to_num",
    "logical_not", "logical_and", "logical_or", "logical_xor", "bitwise_not", "bitwise_and", "bitwise_or",
    "bitwise_xor", "arccos", "arcsin", "arctan", "arctan2", "multiply", "divide", "subtract",
]  # fmt: skip


def widened(x: Tensor) -> Tensor:
    return _engine.to_dtype(x, DType.float32) if x.dtype in HALF else x


def operand(value: Any, beside: Tensor) -> Operand:
    """The engine holds a number as a double, so one that has another type or more digits becomes a tensor."""
    if isinstance(value, TensorBase) or type(value) is float:
        return value  # type: ignore[return-value]
    if isinstance(value, bool | np.bool_) or (isinstance(value, numbers.Integral) and not -(2**53) <= value <= 2**53):  # type: ignore[operator]
        return _exchange.tensor(value, device=beside.device)
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    raise TypeError(f"expected a tensor or a number, got {type(value).__name__}. kinema.tensor converts arrays")


def _unary(op: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    def function(input: Tensor) -> Tensor:
        return op(input)

    return function


def _binary(op: Callable[[Operand, Operand], Tensor]) -> Callable[[Operand, Operand], Tensor]:
    def function(input: Any, other: Any) -> Tensor:
        if isinstance(input, TensorBase) or isinstance(other, TensorBase):
            try:
                return op(input, other)
            except TypeError:
                beside = input if isinstance(input, TensorBase) else other
                return op(operand(input, beside), operand(other, beside))  # type: ignore[arg-type]
        return function(_exchange.tensor(input), other)

    return function


def _in_float(x: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Rounded once."""
    dtype = x.dtype if x.dtype in FLOATING else DType.float32
    return function(widened(x.to(dtype))).to(dtype)


neg, abs, sign, relu = _unary(_engine.neg), _unary(_engine.abs), _unary(_engine.sign), _unary(_engine.relu)
sqrt, rsqrt, exp, expm1 = _unary(_engine.sqrt), _unary(_engine.rsqrt), _unary(_engine.exp), _unary(_engine.expm1)
log, log2, log10, log1p = _unary(_engine.log), _unary(_engine.log2), _unary(_engine.log10), _unary(_engine.log1p)
sin, cos, tan, sigmoid = _unary(_engine.sin), _unary(_engine.cos), _unary(_engine.tan), _unary(_engine.sigmoid)
asin, acos, atan, erf = _unary(_engine.asin), _unary(_engine.acos), _unary(_engine.atan), _unary(_engine.erf)
sinh, cosh, tanh, erfinv = _unary(_engine.sinh), _unary(_engine.cosh), _unary(_engine.tanh), _unary(_engine.erfinv)
asinh, acosh, atanh, sinc = map(_unary, (_engine.asinh, _engine.acosh, _engine.atanh, _engine.sinc))
floor, ceil, trunc, isfinite = map(_unary, (_engine.floor, _engine.ceil, _engine.trunc, _engine.isfinite))

plus, minus, mul, true_divide, _power = map(_binary, (_engine.add, _engine.sub, _engine.mul, _engine.div, _engine.pow))
floor_divide, remainder, fmod = map(_binary, (_engine.floor_divide, _engine.remainder, _engine.fmod))
atan2, hypot, xlogy, _trunc_divide = map(_binary, (_engine.atan2, _engine.hypot, _engine.xlogy, _engine.trunc_divide))
eq, ne, lt, le, gt, ge = map(_binary, (_engine.eq, _engine.ne, _engine.lt, _engine.le, _engine.gt, _engine.ge))
bitwise_and, bitwise_or, bitwise_xor = map(_binary, (_engine.bitwise_and, _engine.bitwise_or, _engine.bitwise_xor))
_larger, _smaller = _binary(_engine.maximum), _binary(_engine.minimum)
arccos, arcsin, arctan, arctan2 = acos, asin, atan, atan2


def _with_multiple(op: Callable[[Operand, Operand], Tensor], a: Tensor, b: Operand, factor: float) -> Tensor:
    """op(a, factor * b), rounded once."""
    dtype = _engine.result_dtype(a, operand(b, a))
    require(dtype in FLOATING or not isinstance(factor, float), f"alpha must be whole for {dtype.name}, got {factor}")
    return op(a, (widened(b.to(dtype)) if isinstance(b, TensorBase) else b) * factor).to(dtype)


def add(input: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    return plus(input, other) if alpha == 1 else _with_multiple(plus, input, other, alpha)


def sub(input: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    return minus(input, other) if alpha == 1 else _with_multiple(minus, input, other, alpha)


def div(input: Tensor, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    ways = {None: true_divide, "floor": floor_divide, "trunc": _trunc_divide}
    require(rounding_mode in ways, f"div: rounding_mode is None, 'floor' or 'trunc', got {rounding_mode!r}")
    return ways[rounding_mode](input, other)


multiply, divide, subtract = mul, div, sub


def pow(input: Operand, exponent: Operand) -> Tensor:
    return _power(input, exponent)


def square(input: Tensor) -> Tensor:
    return _power(input, 2)


def reciprocal(input: Tensor) -> Tensor:
    return true_divide(1, input)


def exp2(input: Tensor) -> Tensor:
    return _power(2.0, input)


def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    return _engine.logaddexp(input, other)


def logit(input: Tensor, eps: float | None = None) -> Tensor:
    return _engine.logit(input, eps)


def deg2rad(input: Tensor) -> Tensor:
    return input * (math.pi / 180)


def rad2deg(input: Tensor) -> Tensor:
    return input * (180 / math.pi)


def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    if decimals == 0:
        return _engine.round(input)
    return _in_float(input, lambda x: _engine.round(x * 10.0**decimals) / 10.0**decimals)


def frac(input: Tensor) -> Tensor:
    return input - trunc(input)


def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    return _engine.lerp(input, end, operand(weight, input))


def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    return _with_term(input, mul, tensor1, tensor2, value)


def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    return _with_term(input, true_divide, tensor1, tensor2, value)


def _with_term(x: Tensor, op: Callable[[Operand, Operand], Tensor], a: Tensor, b: Tensor, factor: float) -> Tensor:
    term = op(a.double() if x.dtype == DType.float64 else widened(a), widened(b))
    total = x + (term if factor == 1 else term * factor)
    return total.to(x.dtype) if x.dtype == a.dtype == b.dtype else total


def isnan(input: Tensor) -> Tensor:
    return ne(input, input)


def isinf(input: Tensor) -> Tensor:
    return eq(abs(input), math.inf) if input.dtype in FLOATING else isnan(input)


def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    return _engine.isclose(input, other, rtol, atol, equal_nan)


def where(condition: Tensor, input: Any = None, other: Any = None) -> Any:
    """With only a condition, the positions at which it holds."""
    if input is None and other is None:
        return _indexing.nonzero(condition, as_tuple=True)
    return _engine.where(condition, operand(input, condition), operand(other, condition))


def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    if isinstance(value, TensorBase):
        require(value.ndim == 0, "masked_fill takes one value. kinema.where takes many")
        value = value.to(input.dtype)
    return _engine.to_dtype(_engine.where(mask, operand(value, input), input), input.dtype)


def nan_to_num(input: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    return _engine.nan_to_num(input, nan or 0.0, posinf, neginf)


def _require_tensors(*operands: Any) -> None:
    for x in operands:
        if not isinstance(x, TensorBase):
            raise TypeError(f"expected a tensor, got {type(x).__name__}. kinema.tensor converts it")


def maximum(input: Tensor, other: Tensor) -> Tensor:
    _require_tensors(input, other)
    return _larger(input, other)


def minimum(input: Tensor, other: Tensor) -> Tensor:
    _require_tensors(input, other)
    return _smaller(input, other)


def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    require(min is not None or max is not None, "clamp needs a min or a max")
    low, high = -math.inf if min is None else min, math.inf if max is None else max
    if input.dtype in FLOATING and not isinstance(low, TensorBase) and not isinstance(high, TensorBase) and low <= high:
        return _engine.clamp(input, low, high)
    for bound, passes, extreme in (min, ge, _larger), (max, le, _smaller):
        if isinstance(bound, TensorBase):
            input = extreme(input, bound)
        elif bound is not None:
            input = where(passes(input, bound) | isnan(input), input, bound)
    return input


clip = clamp


def clamp_min(input: Tensor, min: Operand) -> Tensor:
    _require_tensors(input)
    return clamp(input, min)


def clamp_max(input: Tensor, max: Operand) -> Tensor:
    _require_tensors(input)
    return clamp(input, None, max)


def _truth(x: Tensor) -> Tensor:
    return _engine.to_dtype(x, DType.bool)


def logical_not(input: Tensor) -> Tensor:
    return _engine.logical_not(input)


def logical_and(input: Tensor, other: Tensor) -> Tensor:
    return bitwise_and(_truth(input), _truth(other))


def logical_or(input: Tensor, other: Tensor) -> Tensor:
    return bitwise_or(_truth(input), _truth(other))


def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    return bitwise_xor(_truth(input), _truth(other))


def bitwise_not(input: Tensor) -> Tensor:
    return logical_not(input) if input.dtype == DType.bool else bitwise_xor(input, -1)
