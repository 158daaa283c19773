"""New tensors. They are float32 and on the CPU unless something says otherwise."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from . import _engine
from ._arguments import FLOATING, PYTHON_TYPES, Ints, require
from ._engine import DType

if TYPE_CHECKING:
    from ._tensor import Tensor

__all__ = [
    "empty", "zeros", "ones", "full", "empty_like", "zeros_like", "ones_like", "full_like", "arange", "linspace",
    "logspace", "eye", "tril_indices", "triu_indices",
]  # fmt: skip


def empty(
    *sizes: Ints, size: Ints = (), dtype: DType | None = None, device: str | None = None, requires_grad: bool = False
) -> Tensor:
    made = _engine.empty(
        sizes or size, DType.float32 if dtype is None else PYTHON_TYPES.get(dtype, dtype), device or "cpu"
    )
    return made.requires_grad_() if requires_grad else made


def full(
    size: Ints, fill_value: float, *, dtype: DType | None = None, device: str | None = None, requires_grad: bool = False
) -> Tensor:
    if dtype is None:
        dtype = {bool: DType.bool, int: DType.int64}.get(type(fill_value), DType.float32)
    return _filled(_engine.empty(size, PYTHON_TYPES.get(dtype, dtype), device or "cpu"), fill_value, requires_grad)


def _filled(x: Tensor, value: float, requires_grad: bool) -> Tensor:
    if value == 0 or value == 1:
        _engine.fill_(x, float(value))
    else:
        x.fill_(value)
    return x.requires_grad_() if requires_grad else x


def zeros(
    *sizes: Ints, size: Ints = (), dtype: DType | None = None, device: str | None = None, requires_grad: bool = False
) -> Tensor:
    return _filled(empty(sizes or size, dtype=dtype, device=device), 0, requires_grad)  # type: ignore[arg-type]


def ones(
    *sizes: Ints, size: Ints = (), dtype: DType | None = None, device: str | None = None, requires_grad: bool = False
) -> Tensor:
    return _filled(empty(sizes or size, dtype=dtype, device=device), 1, requires_grad)  # type: ignore[arg-type]


def empty_like(input: Tensor, *, dtype: DType | None = None, device: str | None = None) -> Tensor:
    dtype = input.dtype if dtype is None else dtype
    return _engine.empty_like(input, dtype) if device is None else _engine.empty(input.shape, dtype, device)


def full_like(
    input: Tensor,
    fill_value: float,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    return _filled(empty_like(input, dtype=dtype, device=device), fill_value, requires_grad)


def zeros_like(
    input: Tensor, *, dtype: DType | None = None, device: str | None = None, requires_grad: bool = False
) -> Tensor:
    return full_like(input, 0, dtype=dtype, device=device, requires_grad=requires_grad)


def ones_like(
    input: Tensor, *, dtype: DType | None = None, device: str | None = None, requires_grad: bool = False
) -> Tensor:
    return full_like(input, 1, dtype=dtype, device=device, requires_grad=requires_grad)


def arange(
    start: float | None = None,
    end: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    if requires_grad:
        return arange(start, end, step, dtype=dtype, device=device).requires_grad_()
    if end is None:
        start, end = 0, start
    if end is None:
        raise TypeError("arange needs an end")
    first, last, step = (number.item() if hasattr(number, "item") else number for number in (start or 0, end, step))
    if not (step != 0 and math.isfinite(last - first) and (last - first) * step >= 0):
        require(False, f"arange: steps of {step} do not lead from {first} to {last}")
    whole = all(isinstance(number, int) for number in (first, last, step)) and not isinstance(start, float)
    counts = _engine.arange(
        int(-((first - last) // step)) if whole else math.ceil((last - first) / step), device or "cpu"
    )
    if whole and first == 0 and step == 1:
        return counts.to(dtype)
    if dtype is not None and dtype not in FLOATING:
        return (counts * int(step) + int(first)).to(dtype)  # PyTorch too drops the fractions first
    values = (counts if whole else counts.to(DType.float64)) * step + first
    return values.to(dtype or (DType.int64 if whole else DType.float32))


def linspace(start: float, end: float, steps: int, *, dtype: DType | None = None, device: str | None = None) -> Tensor:
    shares = _engine.arange(steps, device or "cpu").to(DType.float64) / max(steps - 1, 1)
    return _engine.lerp(float(start), float(end), shares).to(dtype or DType.float32)


def logspace(
    start: float, end: float, steps: int, base: float = 10.0, *, dtype: DType | None = None, device: str | None = None
) -> Tensor:
    return (base ** linspace(start, end, steps, dtype=DType.float64, device=device)).to(dtype or DType.float32)


def eye(
    n: int, m: int | None = None, *, dtype: DType | None = None, device: str | None = None, requires_grad: bool = False
) -> Tensor:
    matrix = _engine.eye(n, n if m is None else m, device or "cpu", 0)
    return matrix.to(dtype or DType.float32).requires_grad_(requires_grad)


def tril_indices(row: int, col: int, offset: int = 0, *, device: str | None = None) -> Tensor:
    return ones(row, col, dtype=DType.bool, device=device).tril(offset).nonzero().T  # type: ignore[no-any-return]


def triu_indices(row: int, col: int, offset: int = 0, *, device: str | None = None) -> Tensor:
    return ones(row, col, dtype=DType.bool, device=device).triu(offset).nonzero().T  # type: ignore[no-any-return]
