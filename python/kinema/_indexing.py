"""Reading and writing by index. In x[index], numbers, slices and None make a view, and then tensors pick from that."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias

import numpy as np

from . import _engine, _exchange
from ._arguments import FLOATING, HALF, require
from ._engine import DType, TensorBase

if TYPE_CHECKING:
    from ._tensor import Operand, Tensor

Term: TypeAlias = "SupportsIndex | slice | EllipsisType | None | Sequence[Any] | Tensor"
Index: TypeAlias = "Term | tuple[Term, ...]"

__all__ = [
    "index_select", "index_add", "index_copy", "index_fill", "gather", "take_along_dim", "scatter", "scatter_add",
    "masked_select", "nonzero", "unique", "take", "index_put", "masked_scatter", "argwhere",
]  # fmt: skip

_PLAIN, _WHOLE = (int, slice, EllipsisType, type(None)), slice(None)


def as_int64(index: Tensor) -> Tensor:
    if index.dtype == DType.int64:
        return index
    require(index.dtype in (DType.int64, DType.int32), f"an index must be int64 or int32, got {index.dtype.name}")
    return index.to(DType.int64)


def as_vector(index: Tensor) -> Tensor:
    require(index.ndim <= 1, f"expected a vector of indices, got the shape {index.shape}")
    return as_int64(index).flatten()


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    return _engine.index_select(input, dim, as_vector(index))


def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    """Entries that share an index are added in a fixed order."""
    terms = source if alpha == 1 else source.to(DType.float32 if source.dtype in HALF else None) * alpha
    return _engine.index_add(input, dim, as_vector(index), terms if input.dtype in FLOATING else terms.to(input.dtype))


def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return _engine.index_copy(input, dim, as_int64(index), source)


def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    return _engine.index_fill(input, dim, as_int64(index), _one(value, input))


def _one(value: Any, like: Tensor) -> Tensor:
    return value if isinstance(value, TensorBase) else like.new_full((), value)  # type: ignore[return-value]


def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    return _engine.gather(input, dim, as_int64(index) if index.numel() else index)


def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return gather(input.flatten(), 0, indices.flatten())
    return _engine.take_along(input, dim, as_int64(indices))


def scatter(
    input: Tensor, dim: int, index: Tensor, src: Operand | None = None, *, value: float | None = None
) -> Tensor:
    """Of values that share a place, the last stays."""
    values = _one(value if src is None else src, input)
    return _engine.scatter(input, dim, as_int64(index), values if values.ndim else values.expand(index.shape))


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return _engine.scatter_add(input, dim, as_int64(index), src)


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    return _engine.masked_select(input, mask)


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """It reads the tensor on the host, since the result's shape depends on it."""
    return _engine.nonzero(input if input.ndim else input[None]).unbind(1) if as_tuple else _engine.nonzero(input)


def argwhere(input: Tensor) -> Any:
    return nonzero(input)


def take(input: Tensor, index: Tensor) -> Tensor:
    return read(input.flatten(), as_int64(index))


def index_put(input: Tensor, indices: Sequence[Term], values: Tensor, accumulate: bool = False) -> Tensor:
    places = read(_engine.arange(input.numel(), input.device).reshape(input.shape), tuple(indices))
    put = _engine.scatter_add if accumulate else _engine.scatter
    return put(input.flatten(), 0, places.flatten(), values.expand(places.shape).flatten()).reshape(input.shape)


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    return _engine.masked_scatter(input, mask, source)


def unique(input: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False) -> Any:
    """Of all elements, in rising order."""
    values, inverse, counts = _engine.unique(input)
    others = (inverse,) * return_inverse + (counts,) * return_counts
    return (values, *others) if others else values


def read(x: Tensor, index: Index) -> Tensor:
    if type(index) is int and x.ndim and -x.shape[0] <= index < x.shape[0]:
        return _engine.select(x, 0, index)
    if isinstance(index, TensorBase) and x.ndim and index.device == x.device:
        if index.dtype == DType.int64:
            return _engine.index_select(x, 0, _engine.from_front(index, x.shape[0]))
        if index.dtype == DType.bool and index.ndim and index.shape == x.shape[: index.ndim]:
            return _engine.masked_rows(x, index)
    view, picks = _view(x, index)
    if not picks:
        return view
    if len(picks) == 1:
        return _engine.index_select(view, *picks.popitem())
    # Picked axes that are neighbours keep their place, and others come first.
    axes = list(picks)
    front = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    table = view.movedim(axes, range(front, front + len(axes))).flatten(front, front + len(axes) - 1)
    rows = picks[axes[0]]
    for axis in axes[1:]:
        rows = rows * view.size(axis) + picks[axis]
    return _engine.index_select(table, front, rows)


def write(x: Tensor, index: Index, value: Operand) -> None:
    is_one = not isinstance(value, TensorBase) or value.ndim == 0
    if is_one and isinstance(index, TensorBase) and index.dtype == DType.bool and index.shape == x.shape[: index.ndim]:
        x.masked_fill_(index.reshape(*index.shape, *[1] * (x.ndim - index.ndim)), value)  # which waits for nothing
        return
    while isinstance(value, TensorBase) and value.ndim > 0 and value.shape[0] == 1:
        value = value[0]
    view, picks = _view(x, index)
    if not picks:
        view.copy_(value)
        return
    del view
    values = value.to(x) if isinstance(value, TensorBase) else x.new_full((), value)
    x.copy_(index_put(x, index if isinstance(index, tuple) else (index,), values))


def _view(x: Tensor, index: Index) -> tuple[Tensor, dict[int, Tensor]]:
    """The view, and for each of its axes that is picked from, the positions."""
    terms: list[Any] = []
    spare, dots = x.ndim, 0
    for given in index if isinstance(index, tuple) else (index,):
        term: Any = given if type(given) in _PLAIN else _term(given)
        terms.append(term)
        if term is ...:
            dots += 1
        elif term is not None:
            spare -= term.ndim if isinstance(term, TensorBase) and term.dtype == DType.bool else 1
    if spare < 0 or dots > 1:
        raise IndexError(f"too many indices for the shape {x.shape}")
    picks: dict[int, Tensor] = {}
    axis = 0
    for term in terms:
        if term is ...:
            axis += spare
        elif term is None:
            x, axis = _engine.unsqueeze(x, axis), axis + 1
        elif isinstance(term, int):
            if not -x.shape[axis] <= term < x.shape[axis]:
                raise IndexError(f"the index {term} is outside an axis of size {x.shape[axis]}")
            x = _engine.select(x, axis, term)
        elif isinstance(term, slice):
            if term != _WHOLE:
                start, stop, step = term.indices(x.shape[axis])
                x = _engine.narrow(x, axis, start, max(stop - start, 0)) if step > 0 else x
                x = x if step == 1 else _engine.every(x, axis, step)
            axis += 1
        elif term.dtype == DType.bool:
            x, mask = (x.unsqueeze(axis), term.unsqueeze(0)) if term.ndim == 0 else (x, term)
            if mask.shape != x.shape[axis : axis + mask.ndim]:
                raise IndexError(f"a mask of shape {mask.shape} does not fit {x.shape} from axis {axis} on")
            for positions in _engine.nonzero(mask).unbind(1):
                picks[axis], axis = positions.to(x.device), axis + 1
        else:
            picks[axis], axis = _engine.from_front(as_int64(term), x.size(axis)).to(x.device), axis + 1
    return x, picks


def _term(term: Any) -> int | Tensor:
    if isinstance(term, int | np.integer) and not isinstance(term, bool):
        return operator.index(term)
    picks = _exchange.shared(term)
    return picks.to(DType.int64) if isinstance(term, Sequence) and picks.numel() == 0 else picks
