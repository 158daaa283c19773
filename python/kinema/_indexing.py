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


def _spread_along(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """A vector of indices, as `scatter` takes them."""
    return as_vector(index).expand(*x.movedim(dim, -1).shape[:-1], -1).movedim(-1, dim)


def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    places = _spread_along(input, dim, index)
    require(places.shape == (source.shape or (1,)), f"index_copy: {source.shape} does not fill {places.shape}")
    return _engine.scatter(input, dim, places, source)


def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    size = input.size(dim) if input.ndim else 1
    is_named = scatter(input.new_zeros(size, dtype=DType.bool), 0, _from_front(as_vector(index), size), True)
    return input.masked_fill(is_named.expand(*input.movedim(dim, -1).shape[:-1], -1).movedim(-1, dim), value).view_as(
        input
    )


def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    return _engine.gather(input, dim, as_int64(index) if index.numel() else index)


def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return gather(input.flatten(), 0, indices.flatten())
    x, at = input.movedim(dim, -1), indices.movedim(dim, -1)
    others = np.broadcast_shapes(x.shape[:-1], at.shape[:-1])
    return gather(x.expand(*others, -1), -1, _from_front(at, x.size(-1)).expand(*others, -1)).movedim(-1, dim)


def scatter(
    input: Tensor, dim: int, index: Tensor, src: Operand | None = None, *, value: float | None = None
) -> Tensor:
    """Of values that share a place, the last stays."""
    values = value if src is None else src
    if not isinstance(values, TensorBase):
        values = input.new_full((), values)
    return _engine.scatter(input, dim, as_int64(index), values if values.ndim else values.expand(index.shape))


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return _engine.scatter_add(input, dim, as_int64(index), src)


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    require(mask.dtype == DType.bool, f"masked_select: the mask must be bool, got {mask.dtype.name}")
    shape = np.broadcast_shapes(input.shape, mask.shape)
    return read(input.expand(shape), mask.expand(shape))


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """It reads the tensor on the host, since the result's shape depends on it."""
    mask = input.detach().to(DType.bool).cpu().numpy()
    places = _exchange.tensor(np.argwhere(np.atleast_1d(mask) if as_tuple else mask), device=input.device)
    return places.unbind(1) if as_tuple else places


def argwhere(input: Tensor) -> Any:
    return nonzero(input)


def take(input: Tensor, index: Tensor) -> Tensor:
    return read(input.flatten(), as_int64(index))


def index_put(input: Tensor, indices: Sequence[Term], values: Tensor, accumulate: bool = False) -> Tensor:
    places = read(_engine.arange(input.numel(), input.device).reshape(input.shape), tuple(indices))
    put = _engine.scatter_add if accumulate else _engine.scatter
    return put(input.flatten(), 0, places.flatten(), values.expand(places.shape).flatten()).reshape(input.shape)


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    shape = np.broadcast_shapes(input.shape, mask.shape)
    chosen = mask.expand(shape)
    return index_put(input.expand(shape), [chosen], source.flatten().narrow(0, 0, int(chosen.sum())))


def unique(input: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False) -> Any:
    """Of all elements, in rising order."""
    values, order = input.detach().flatten().sort()
    is_first = _engine.cat([values[:1].new_ones(values[:1].shape, dtype=DType.bool), values[1:] != values[:-1]], 0)
    starts = nonzero(is_first).flatten()
    results = [values[starts]]
    results += [scatter(order, 0, order, is_first.cumsum(0) - 1).reshape(input.shape)] if return_inverse else []
    results += [starts.diff(append=starts.new_full(1, len(values)))] if return_counts else []
    return tuple(results) if len(results) > 1 else results[0]


def read(x: Tensor, index: Index) -> Tensor:
    if type(index) is int and x.ndim and -x.shape[0] <= index < x.shape[0]:
        return _engine.select(x, 0, index)
    if isinstance(index, TensorBase) and x.ndim and index.device == x.device:
        if index.dtype == DType.int64:
            return _engine.index_select(x, 0, _from_front(index, x.shape[0]))
        if index.dtype == DType.bool and index.ndim and index.shape == x.shape[: index.ndim]:
            places = _exchange.shared(np.flatnonzero(index.cpu().numpy()))
            return _engine.index_select(x.flatten(0, index.ndim - 1), 0, places.to(x.device))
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
            _check_range(term, term, x.size(axis))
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
            for positions in np.nonzero(mask.cpu().numpy()):
                picks[axis], axis = _exchange.shared(positions).to(x.device), axis + 1
        else:
            picks[axis], axis = _from_front(as_int64(term), x.size(axis)).to(x.device), axis + 1
    return x, picks


def _term(term: Any) -> int | Tensor:
    if isinstance(term, int | np.integer) and not isinstance(term, bool):
        return operator.index(term)
    picks = _exchange.shared(term)
    return picks.to(DType.int64) if isinstance(term, Sequence) and picks.numel() == 0 else picks


def _check_range(lowest: int, highest: int, size: int) -> None:
    if lowest < -size or highest >= size:
        raise IndexError(f"the index {lowest if lowest < -size else highest} is outside an axis of size {size}")


def _from_front(positions: Tensor, size: int) -> Tensor:
    if positions.numel() == 0:
        return positions
    if _engine.is_compiling(positions):  # a look at them would end the plan
        return _engine.where(positions < 0, positions + size, positions)
    lowest, highest = _engine.bounds(positions, 0)
    _check_range(lowest, max(highest, 0), size)
    return _engine.where(positions < 0, positions + size, positions) if lowest < 0 else positions
