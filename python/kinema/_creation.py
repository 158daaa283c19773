import math

from . import _engine
from ._arguments import FLOATING, Ints, require, spread
from ._engine import DType
from ._tensor import Tensor


def empty(*size: Ints, dtype: DType = DType.float32, device: str = "cpu") -> Tensor:
    return _engine.empty(spread(size), dtype, device)


def zeros(*size: Ints, dtype: DType = DType.float32, device: str = "cpu", requires_grad: bool = False) -> Tensor:
    return empty(*size, dtype=dtype, device=device).fill_(0).requires_grad_(requires_grad)


def ones(*size: Ints, dtype: DType = DType.float32, device: str = "cpu", requires_grad: bool = False) -> Tensor:
    return empty(*size, dtype=dtype, device=device).fill_(1).requires_grad_(requires_grad)


def full(size: Ints, fill_value: float, *, dtype: DType | None = None, device: str = "cpu") -> Tensor:
    if dtype is None:
        dtype = {bool: DType.bool, int: DType.int64}.get(type(fill_value), DType.float32)
    return empty(size, dtype=dtype, device=device).fill_(fill_value)


def zeros_like(input: Tensor, *, dtype: DType | None = None, device: str | None = None) -> Tensor:
    return zeros(input.shape, dtype=dtype or input.dtype, device=device or input.device)


def ones_like(input: Tensor, *, dtype: DType | None = None, device: str | None = None) -> Tensor:
    return ones(input.shape, dtype=dtype or input.dtype, device=device or input.device)


def arange(
    start: float, end: float | None = None, step: float = 1, *, dtype: DType | None = None, device: str = "cpu"
) -> Tensor:
    if end is None:
        start, end = 0, start
    require(
        step != 0 and math.isfinite(end - start) and (end - start) * step >= 0,
        f"arange: steps of {step} do not lead from {start} to {end}",
    )
    whole = all(isinstance(number, int) for number in (start, end, step))
    counts = _engine.arange(int(-((start - end) // step)) if whole else math.ceil((end - start) / step), device)
    if dtype is not None and dtype not in FLOATING:
        return (counts * int(step) + int(start)).to(dtype)  # PyTorch too drops the fractions first
    values = (counts if whole else counts.to(DType.float64)) * step + start
    return values.to(dtype or (DType.int64 if whole else DType.float32))
