"""Products of vectors and matrices."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from . import _engine
from ._arguments import require

if TYPE_CHECKING:
    from ._tensor import Tensor

__all__ = ["matmul", "mm", "bmm", "mv", "dot", "outer", "addmm", "baddbmm", "cross", "trace", "inverse", "det"]


def matmul(input: Tensor, other: Tensor) -> Tensor:
    return _engine.matmul(input, other)


def _of_ranks(name: str, a: Tensor, b: Tensor, *ranks: int) -> Tensor:
    fits = (a.ndim, b.ndim) == ranks and a.shape[:-2] == b.shape[:-2]
    require(fits, f"{name} takes {ranks[0]} and {ranks[1]} axes, got {a.shape} and {b.shape}. matmul takes any")
    return _engine.matmul(a, b)


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    return _of_ranks("mm", input, mat2, 2, 2)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    return _of_ranks("bmm", input, mat2, 3, 3)


def mv(input: Tensor, vec: Tensor) -> Tensor:
    return _of_ranks("mv", input, vec, 2, 1)


def dot(input: Tensor, other: Tensor) -> Tensor:
    return _of_ranks("dot", input, other, 1, 1)


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    return einsum("i,j->ij", input, vec2)


def _blend(x: Tensor, beta: float, product: Tensor, alpha: float) -> Tensor:
    scaled = product if alpha == 1 else product * alpha
    return scaled.add(x.expand(product.shape), alpha=beta) if beta else scaled


def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _blend(input, beta, mm(mat1, mat2), alpha)


def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _blend(input, beta, bmm(batch1, batch2), alpha)


def einsum(equation: str, *operands: Any) -> Tensor:
    return _engine.einsum(
        equation, operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands
    )


def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    first, second = (range(-dims, 0), range(dims)) if isinstance(dims, int) else dims
    left, right = "abcdefgh"[: a.ndim], list("ABCDEFGH"[: b.ndim])
    for i, j in zip(first, second, strict=True):
        right[j] = left[i]
    kept = [label for label in (*left, *right) if (label in left) != (label in right)]
    return einsum(f"{left},{''.join(right)}->{''.join(kept)}", a, b)


def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """Along the first axis of size 3, unless one is given."""
    return _engine.cross(input, other, input.shape.index(3) if dim is None and 3 in input.shape else dim or 0)


def trace(input: Tensor) -> Tensor:
    require(input.ndim == 2, f"trace takes a matrix, got the shape {input.shape}")
    return input.diagonal().sum()


def inverse(input: Tensor) -> Tensor:
    return _engine.inverse(input)


def det(input: Tensor) -> Tensor:
    return _engine.determinant(input)


def cdist(x1: Tensor, x2: Tensor, p: float = 2.0) -> Tensor:
    """From the differences themselves, which it stores."""
    fits = min(x1.ndim, x2.ndim) >= 2 and x1.size(-1) == x2.size(-1) and p >= 0
    require(fits, f"cdist: cannot measure by the {p}-norm between {x1.shape} and {x2.shape}")
    return (x1.unsqueeze(-2) - x2.unsqueeze(-3)).norm(p, -1)
