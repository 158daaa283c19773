"""Views, and copies that only move elements."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from . import _engine, _in_place
from ._arguments import Ints, distinct_axes, ints, require, spread
from ._engine import DType, InputError, TensorBase

if TYPE_CHECKING:
    from ._tensor import Tensor

__all__ = [
    "reshape", "flatten", "ravel", "unflatten", "squeeze", "unsqueeze", "permute", "transpose", "swapaxes", "t",
    "movedim", "moveaxis", "broadcast_to", "narrow", "select", "split", "chunk", "unbind", "diagonal", "clone", "flip",
    "roll", "rot90", "tile", "repeat_interleave", "tril", "triu", "diag", "diag_embed", "tensor_split",
]  # fmt: skip


def _reshaped(result: Tensor, input: Tensor) -> Tensor:
    """A convolution's weight is contiguous in PyTorch, so programs count on a view of it."""
    is_filter = not _engine.shares_memory(result, input) and input.ndim > 2 and input.is_leaf
    if is_filter and input.is_contiguous("channels_last") and _engine.shows_weight(input):
        return _in_place.as_view(result, input)
    return result


def reshape(input: Tensor, *sizes: Ints, shape: Ints = ()) -> Tensor:
    return _reshaped(_engine.reshape(input, sizes or shape), input)


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    return _reshaped(_engine.flatten(input, start_dim, end_dim), input)


def ravel(input: Tensor) -> Tensor:
    return flatten(input)


def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    return _engine.unflatten(input, dim, sizes)


def unsqueeze(input: Tensor, dim: int) -> Tensor:
    return _engine.unsqueeze(input, dim)


def squeeze(input: Tensor, dim: Ints | None = None) -> Tensor:
    if type(dim) is int:
        return _engine.squeeze(input, dim)
    for axis in sorted(range(input.ndim) if dim is None else distinct_axes(dim, input.ndim), reverse=True):
        input = _engine.squeeze(input, axis)
    return input


def permute(input: Tensor, *order: Ints, dims: Ints = ()) -> Tensor:
    return _engine.permute(input, order or dims)


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    return _engine.transpose(input, dim0, dim1)


def t(input: Tensor) -> Tensor:
    require(input.ndim <= 2, f"t takes at most two axes, got {input.shape}. transpose takes any")
    return transpose(input, 0, -1)


def movedim(input: Tensor, source: Ints, destination: Ints) -> Tensor:
    if isinstance(source, int) and isinstance(destination, int):
        return _engine.movedim(input, source, destination)
    moved, places = distinct_axes(source, input.ndim), distinct_axes(destination, input.ndim)
    require(len(moved) == len(places), f"movedim: the axes {source} do not fit the places {destination}")
    chosen = dict(zip(places, moved, strict=True))
    others = (axis for axis in range(input.ndim) if axis not in moved)
    return permute(input, [chosen[place] if place in chosen else next(others) for place in range(input.ndim)])


swapaxes, moveaxis = transpose, movedim


def broadcast_to(input: Tensor, *sizes: Ints) -> Tensor:
    return _engine.expand(input, sizes)


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise InputError(f"the shapes {shapes} do not broadcast") from None


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    shape = broadcast_shapes(*(x.shape for x in tensors))
    return tuple(broadcast_to(x, shape) for x in tensors)


def narrow(input: Tensor, dim: int, start: SupportsIndex, length: int) -> Tensor:
    require(not isinstance(start, TensorBase) or start.dtype != DType.bool, "narrow: the start must be an integer")
    return _engine.narrow(input, dim, operator.index(start), length)


def select(input: Tensor, dim: int, index: int) -> Tensor:
    return _engine.select(input, dim, index)


def split(
    tensor: Tensor, split_size: int | Sequence[int] = 0, dim: int = 0, *, split_size_or_sections: Any = None
) -> tuple[Tensor, ...]:
    total, split_size = tensor.shape[dim], split_size_or_sections or split_size
    if isinstance(split_size, int):
        require(split_size > 0 or split_size == total, f"split: the size must be positive, got {split_size}")
        split_size = [min(split_size, total - start) for start in range(0, total or 1, split_size or 1)]
    require(sum(split_size) == total, f"split: the sizes {split_size} do not add up to {total}")
    starts = itertools.accumulate(split_size, initial=0)
    return tuple([_engine.narrow(tensor, dim, start, size) for start, size in zip(starts, split_size, strict=False)])


def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    require(chunks > 0, f"chunk: the number of parts must be positive, got {chunks}")
    total = input.shape[dim]
    size = -(-total // chunks)
    starts = range(0, total, size) if size else [0] * chunks
    return tuple([_engine.narrow(input, dim, start, min(size, total - start)) for start in starts])


def tensor_split(input: Tensor, indices_or_sections: Ints, dim: int = 0) -> tuple[Tensor, ...]:
    cuts, x = indices_or_sections, input.movedim(dim, 0)
    if isinstance(cuts, int):
        require(cuts > 0, f"tensor_split: the number of parts must be positive, got {cuts}")
        cuts = [i * (len(x) // cuts) + min(i, len(x) % cuts) for i in range(1, cuts)]
    return tuple(x[start:end].movedim(0, dim) for start, end in itertools.pairwise([0, *ints(cuts), len(x)]))


def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    return tuple([_engine.select(input, dim, i) for i in range(input.shape[dim])])


def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return _engine.diagonal(input, offset, dim1, dim2)


def clone(input: Tensor, *, memory_format: str | None = None) -> Tensor:
    return _engine.clone(input if memory_format is None else input.contiguous(memory_format))


def cat(tensors: Sequence[Tensor], dim: int = 0, *, axis: int | None = None) -> Tensor:
    """As in PyTorch, a part of shape [0] fits any others."""
    joined = [part for part in tensors if not isinstance(part, TensorBase) or part.shape != (0,)]
    return _engine.cat(joined, dim if axis is None else axis) if joined else _engine.cat(tensors, 0)


def stack(tensors: Sequence[Tensor], dim: int = 0, *, axis: int | None = None) -> Tensor:
    return _engine.stack(tensors, dim if axis is None else axis)


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    parts = [x if x.ndim else x[None] for x in tensors]
    return cat(parts, int(bool(parts) and parts[0].ndim > 1))


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat([x if x.ndim > 1 else x.reshape(1, x.numel()) for x in tensors])


def meshgrid(*tensors: Any, indexing: str | None = "ij") -> tuple[Tensor, ...]:
    vectors = list(tensors[0] if len(tensors) == 1 and isinstance(tensors[0], list | tuple) else tensors)
    require(indexing in ("ij", "xy", None), f"meshgrid: indexing is 'ij' or 'xy', got {indexing!r}")
    require(all(x.ndim <= 1 for x in vectors), "meshgrid takes vectors")
    grids = broadcast_tensors(*(x.reshape(x.numel(), *[1] * (len(vectors) - 1 - i)) for i, x in enumerate(vectors)))
    return tuple(grid.transpose(0, 1) for grid in grids) if indexing == "xy" and len(grids) > 1 else grids


def flip(input: Tensor, *axes: Ints, dims: Ints = ()) -> Tensor:
    return _engine.flip(input, axes or dims)


def roll(input: Tensor, shifts: Ints, dims: Ints | None = None) -> Tensor:
    if not ints(dims):
        return roll(input.flatten(), shifts, 0).reshape(input.shape)
    require(len(ints(shifts)) == len(ints(dims)), f"roll: the shifts {shifts} do not fit the axes {dims}")
    for shift, axis in zip(ints(shifts), ints(dims), strict=True):
        input = _engine.roll(input, axis, shift)
    return input


def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    require(input.ndim >= 2 and len(distinct_axes(dims, input.ndim)) == 2, f"rot90: expected two axes, got {dims}")
    flipped = flip(input, [dims[:0], dims[1:], dims, dims[:1]][k % 4])
    return flipped.transpose(*dims) if k % 2 else flipped


def tile(input: Tensor, *dims: Ints) -> Tensor:
    counts = spread(dims)
    return _engine.repeat(input, [1] * (input.ndim - len(counts)) + counts)


def repeat_interleave(
    input: Tensor, repeats: int | Tensor, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """With a count for each entry it waits for the device, unless it is told `output_size`."""
    x, axis = (input.flatten(), 0) if dim is None else (input, dim)
    if not isinstance(repeats, TensorBase) or repeats.numel() == 1:
        return _engine.repeat_interleave(x, axis, int(repeats))
    require(repeats.shape == (x.size(axis),), f"repeat_interleave: {repeats.shape} counts do not fit {input.shape}")
    places = _engine.arange(int(repeats.sum()) if output_size is None else output_size, x.device)
    return _engine.index_select(x, axis, _engine.searchsorted(repeats.cumsum(0), places, True))


def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    return _engine.tril(input, diagonal)


def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    return _engine.triu(input, diagonal)


def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return movedim(_engine.diag_embed(input, offset), (-2, -1), (dim1, dim2))


def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    require(input.ndim in (1, 2), f"diag takes a vector or a matrix, got the shape {input.shape}")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()
