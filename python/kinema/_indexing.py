"""x[index], as PyTorch reads it: numbers, slices and None make a view, and then lists and tensors pick from that."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias

import numpy as np

from . import _engine, _exchange, _tensor
from ._arguments import require
from ._engine import DType

if TYPE_CHECKING:
    from ._tensor import Operand, Tensor

Term: TypeAlias = "SupportsIndex | slice | EllipsisType | None | Sequence[Any] | Tensor"
Index: TypeAlias = "Term | tuple[Term, ...]"


def as_int64(index: Tensor) -> Tensor:
    require(index.dtype in (DType.int64, DType.int32), f"an index must be int64 or int32, got {index.dtype.name}")
    return index.to(DType.int64)


def as_vector(index: Tensor) -> Tensor:
    require(index.ndim <= 1, f"expected a vector of indices, got the shape {index.shape}")
    return as_int64(index).flatten()


def copy_entries(x: Tensor, dim: int, index: Tensor, source: Tensor) -> None:
    dense = x.contiguous()
    _engine.index_copy_(dense if x.ndim else dense.flatten(), dim, index, source if source.ndim else source.flatten())
    if not x.is_contiguous():
        x.copy_(dense)


def read(x: Tensor, index: Index) -> Tensor:
    view, picks = _view(x, index)
    if not picks:
        return view
    # Picked axes that are neighbours keep their place, and others come first.
    axes = list(picks)
    front = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    table = view.movedim(axes, range(front, front + len(axes))).flatten(front, front + len(axes) - 1)
    rows = picks[axes[0]]
    for axis in axes[1:]:
        rows = rows * view.size(axis) + picks[axis]
    return _engine.index_select(table, front, rows)


def write(x: Tensor, index: Index, value: Operand) -> None:
    view, picks = _view(x, index)
    if not picks:
        view.copy_(value)
        return
    positions = read(_engine.arange(x.numel(), x.device).reshape(x.shape), index)
    values = _engine.empty(positions.shape, x.dtype, x.device).copy_(value)
    flat = x.flatten()
    copy_entries(flat, 0, positions.flatten(), values.flatten())
    if flat.data_ptr() != x.data_ptr():
        x.copy_(flat.reshape(x.shape))


def _view(x: Tensor, index: Index) -> tuple[Tensor, dict[int, Tensor]]:
    """The view, and for each of its axes that is picked from, the positions."""
    terms = [_term(term) for term in (index if isinstance(index, tuple) else (index,))]
    spare = x.ndim - sum(map(_axes_taken, terms))
    if spare < 0 or sum(term is ... for term in terms) > 1:
        raise IndexError(f"too many indices for the shape {x.shape}")
    picks: dict[int, Tensor] = {}
    axis = 0
    for term in terms:
        if term is ...:
            axis += spare
        elif term is None:
            x, axis = x.unsqueeze(axis), axis + 1
        elif isinstance(term, int):
            _check_range(term, term, x.size(axis))
            x = x.select(axis, term)
        elif isinstance(term, slice):
            start, stop, step = term.indices(x.size(axis))
            require(step > 0, f"a slice's step must be positive, got {step}")
            x, axis = _engine.every(x.narrow(axis, start, max(stop - start, 0)), axis, step), axis + 1
        elif term.dtype == DType.bool:
            x, mask = (x.unsqueeze(axis), term.unsqueeze(0)) if term.ndim == 0 else (x, term)
            if mask.shape != x.shape[axis : axis + mask.ndim]:
                raise IndexError(f"a mask of shape {mask.shape} does not fit {x.shape} from axis {axis} on")
            for positions in np.nonzero(mask.cpu().numpy()):
                picks[axis], axis = _exchange.shared(positions).to(x.device), axis + 1
        else:
            picks[axis], axis = _from_front(as_int64(term), x.size(axis)).to(x.device), axis + 1
    return x, picks


def _term(term: Any) -> int | slice | EllipsisType | None | Tensor:
    if term is None or term is ... or isinstance(term, slice):
        return term
    if isinstance(term, int | np.integer) and not isinstance(term, bool):
        return operator.index(term)
    picks = _exchange.shared(term)
    return picks.to(DType.int64) if isinstance(term, Sequence) and picks.numel() == 0 else picks


def _axes_taken(term: int | slice | EllipsisType | None | Tensor) -> int:
    if isinstance(term, _tensor.Tensor) and term.dtype == DType.bool:
        return term.ndim
    return 0 if term is None or term is ... else 1


def _check_range(lowest: int, highest: int, size: int) -> None:
    if lowest < -size or highest >= size:
        raise IndexError(f"the index {lowest if lowest < -size else highest} is outside an axis of size {size}")


def _from_front(positions: Tensor, size: int) -> Tensor:
    if positions.numel() == 0:
        return positions
    lowest = int(positions.amin())
    _check_range(lowest, int(positions.amax()), size)
    return _tensor.where(positions < 0, positions + size, positions) if lowest < 0 else positions
