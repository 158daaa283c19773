"""Checking arguments, and bringing their several spellings to one."""

import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex

from ._engine import DType, InputError

Ints = SupportsIndex | Sequence[SupportsIndex]
Sizes = Ints | Sequence[Ints]  # as the engine takes them

HALF = (DType.bfloat16, DType.float16)
FLOATING = (*HALF, DType.float32, DType.float64)
# Python's own types stand for these.
PYTHON_TYPES: dict[Any, DType] = {bool: DType.bool, int: DType.int64, float: DType.float64}


def require(holds: bool, message: str) -> None:
    if not holds:
        raise InputError(message)


def ints(values: Ints | None) -> list[int]:
    if isinstance(values, tuple | list | Sequence):
        return list(map(operator.index, values))
    return [] if values is None else [operator.index(values)]


def spread(arguments: Sequence[Ints]) -> list[int]:
    """Of f(2, 3) and of f((2, 3)) alike."""
    return [value for argument in arguments for value in ints(argument)]


def per_axis(name: str, values: Ints, axes: int, least: int) -> list[int]:
    if type(values) is int and values >= least:
        return [values] * axes
    given = ints(values)
    if len(given) not in (1, axes) or min(given) < least:
        raise InputError(f"{name} must be one number or {axes}, each at least {least}, got {values}")
    return given * (axes // len(given))


def axis_of(dim: int, rank: int) -> int:
    """Counted from the front. A single number has the axis 0, as in PyTorch."""
    count = max(rank, 1)
    require(-count <= dim < count, f"there is no axis {dim} in a tensor of {rank} axes")
    return dim % count


def distinct_axes(dims: Ints, rank: int) -> list[int]:
    axes = [axis_of(dim, rank) for dim in ints(dims)]
    require(len(set(axes)) == len(axes), f"the axes {dims} repeat one")
    return axes


def like(tensor: Any, options: dict[str, Any]) -> dict[str, Any]:
    """The options of a new tensor, with the type and the device of `tensor` for those that are left out."""
    return {"dtype": tensor.dtype, "device": tensor.device} | {k: v for k, v in options.items() if v is not None}
