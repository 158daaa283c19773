"""Ops along axes. No `dim` means all of them, and NumPy's `axis` and `keepdims` are taken where people write them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _engine
from ._arguments import Ints, distinct_axes, ints, require
from ._engine import DType, TensorBase
from ._exchange import as_tensor
from ._pointwise import isclose, maximum, minimum

if TYPE_CHECKING:
    from ._tensor import Tensor

__all__ = [
    "sum", "mean", "prod", "amax", "amin", "max", "min", "argmax", "argmin", "any", "all", "count_nonzero", "var",
    "std", "norm", "median", "logsumexp", "softmax", "log_softmax", "cumsum", "cumprod", "diff", "sort", "argsort",
    "topk", "equal", "allclose", "quantile", "nansum", "nanmean",
]  # fmt: skip


class Picked(NamedTuple):
    values: Tensor
    indices: Tensor


def _as(x: Tensor, dtype: DType | None) -> Tensor:
    return x if dtype is None else _engine.to_dtype(x, dtype)


def _renamed(dim: Any, keepdim: bool, axis: Any = None, keepdims: bool = False) -> tuple[Any, bool]:
    return dim if axis is None else axis, keepdim or keepdims


def _over_axes(op: Callable[[Tensor, int, bool], Tensor], x: Tensor, dim: Ints | None, keepdim: bool) -> Tensor:
    """A reduction of one axis, over several at once."""
    if isinstance(dim, int):
        return op(x, dim, keepdim)
    axes = distinct_axes(range(x.ndim) if dim is None else dim, x.ndim)
    if x.ndim == 0:
        return op(x, 0, keepdim)
    require(len(axes) > 0, "expected at least one axis to reduce")
    result = op(x.movedim(axes, range(len(axes))).flatten(0, len(axes) - 1), 0, False)
    return result.reshape([1 if axis in axes else size for axis, size in enumerate(x.shape)]) if keepdim else result


def sum(
    input: Tensor,
    dim: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    axis: Ints | None = None,
    keepdims: bool = False,
) -> Tensor:
    return _as(_engine.sum(_as(input, dtype), dim if axis is None else axis, keepdim or keepdims), dtype)


def mean(
    input: Tensor,
    dim: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    axis: Ints | None = None,
    keepdims: bool = False,
) -> Tensor:
    return _engine.mean(_as(input, dtype), dim if axis is None else axis, keepdim or keepdims)


def prod(input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    return _as(_over_axes(_engine.prod, _as(input, dtype), dim, keepdim), dtype)


def amax(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    return _engine.amax(input, dim, keepdim)


def amin(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    return _engine.amin(input, dim, keepdim)


def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False, **numpy_names: Any) -> Tensor:
    dim, keepdim = _renamed(dim, keepdim, **numpy_names)
    return _over_axes(_engine.argmax, input, dim, keepdim)


def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False, **numpy_names: Any) -> Tensor:
    dim, keepdim = _renamed(dim, keepdim, **numpy_names)
    return _over_axes(_engine.argmin, input, dim, keepdim)


def max(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, **numpy_names: Any) -> Any:
    """Of all elements, of two tensors, or along an axis, with the positions."""
    dim, keepdim = _renamed(dim, keepdim, **numpy_names)
    if isinstance(dim, TensorBase):
        return maximum(input, dim)
    return amax(input) if dim is None else Picked(*_engine.max_along(input, dim, keepdim))


def min(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, **numpy_names: Any) -> Any:
    dim, keepdim = _renamed(dim, keepdim, **numpy_names)
    if isinstance(dim, TensorBase):
        return minimum(input, dim)
    return amin(input) if dim is None else Picked(*_engine.min_along(input, dim, keepdim))


def count_nonzero(input: Tensor, dim: Ints | None = None) -> Tensor:
    return sum(input.to(DType.bool), dim)


def _truth(op: Callable[[Tensor, Ints | None, bool], Tensor]) -> Callable[..., Tensor]:
    def function(input: Tensor, dim: Ints | None = None, keepdim: bool = False, **numpy_names: Any) -> Tensor:
        dim, keepdim = _renamed(dim, keepdim, **numpy_names)
        truth = input.to(DType.bool, copy=True) if dim in ((), []) else op(input, dim, keepdim)
        return truth.to(DType.uint8) if input.dtype == DType.uint8 else truth

    return function


any, all = _truth(_engine.any), _truth(_engine.all)


def _spread(op: Callable[[Tensor, list[int], float, bool], Tensor]) -> Callable[..., Tensor]:
    def function(
        input: Tensor,
        dim: Ints | None = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: float | None = None,
        **numpy_names: Any,
    ) -> Tensor:
        dim, keepdim = _renamed(dim, keepdim, **numpy_names)
        if isinstance(dim, bool):
            return function(input, None, dim, keepdim)
        return op(input, ints(dim), float(unbiased if correction is None else correction), keepdim)

    return function


var, std = _spread(_engine.variance), _spread(_engine.deviation)


def var_mean(input: Tensor, dim: Ints | None = None, unbiased: bool = True, keepdim: bool = False, **more: Any) -> Any:
    return var(input, dim, unbiased, keepdim, **more), mean(input, None if isinstance(dim, bool) else dim, keepdim)


def std_mean(input: Tensor, dim: Ints | None = None, unbiased: bool = True, keepdim: bool = False, **more: Any) -> Any:
    return std(input, dim, unbiased, keepdim, **more), mean(input, None if isinstance(dim, bool) else dim, keepdim)


def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """The elements' p-norm, however many axes there are."""
    require(p == "fro" or not isinstance(p, str), f"norm: p is a number or 'fro', got {p!r}")
    return _engine.vector_norm(_as(input, dtype), 2 if p is None or isinstance(p, str) else p, ints(dim), keepdim)


def logsumexp(input: Tensor, dim: Ints, keepdim: bool = False) -> Tensor:
    return _over_axes(_engine.logsumexp, input, dim, keepdim)


def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    return _engine.softmax(_as(input, dtype), dim)


def log_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    return _engine.log_softmax(_as(input, dtype), dim)


def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    return _as(_engine.cumsum(_as(input, dtype), dim), dtype)


def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    return _as(_engine.cumprod(_as(input, dtype), dim), dtype)


def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    parts = [part for part in (prepend, input, append) if part is not None]
    return _engine.diff(_engine.cat(parts, dim) if n > 0 and len(parts) > 1 else input, dim, n)


def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """Always stable."""
    return _engine.argsort(input, dim, input.size(dim) if input.ndim else 1, descending)


def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = True) -> Picked:
    return Picked(*_engine.sort(input, dim, descending))


def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Picked:
    """Always sorted."""
    return Picked(*_engine.topk(input, dim, k, largest))


def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower of two. A NaN wins."""
    return median(input.flatten(), 0).values if dim is None else Picked(*_engine.median(input, dim, keepdim))


def quantile(input: Tensor, q: Any, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """By linear interpolation. A vector of shares makes a first axis."""
    require(not isinstance(q, int | float) or 0 <= q <= 1, f"quantile: q must be in [0, 1], got {q}")
    shares = as_tensor(q, input.dtype, input.device)
    found = _engine.quantile(input.flatten() if dim is None else input, dim or 0, shares.flatten())
    if keepdim:
        found = found.reshape(-1, *[1] * input.ndim) if dim is None else found.unsqueeze(dim % input.ndim + 1)
    return found if shares.ndim else found[0]


def nansum(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    return sum(input.masked_fill(input.isnan(), 0), dim, keepdim)


def nanmean(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    return nansum(input, dim, keepdim) / sum(~input.isnan(), dim, keepdim)


def searchsorted(sorted_sequence: Tensor, input: Tensor, *, right: bool = False, side: str | None = None) -> Tensor:
    return _engine.searchsorted(sorted_sequence, input, right or side == "right")


def bucketize(input: Tensor, boundaries: Tensor, *, right: bool = False) -> Tensor:
    require(boundaries.ndim == 1, f"bucketize: expected a vector of boundaries, got the shape {boundaries.shape}")
    return _engine.searchsorted(boundaries, input, right)


def equal(input: Tensor, other: Tensor) -> bool:
    return input.shape == other.shape and bool(all(input == other))


def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    return bool(all(isclose(input, other, rtol, atol, equal_nan)))
