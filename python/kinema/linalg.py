"""Norms, and batches of small matrices."""

from . import _engine
from ._absent import explaining
from ._arguments import Ints, ints, require
from ._engine import DType
from ._products import det, matmul
from ._products import inverse as inv
from ._tensor import Tensor

__all__ = ["norm", "vector_norm", "cross", "vecdot", "matmul", "inv", "solve", "det"]
__getattr__ = explaining(__name__, __all__)


def vector_norm(
    x: Tensor, ord: float = 2, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    return x.norm(ord, dim, keepdim, dtype=dtype)


def norm(A: Tensor, ord: float | str | None = None, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """Of vectors, or Frobenius' of matrices."""
    of_vectors = (len(ints(dim)) or A.ndim) == 1
    require(of_vectors or ord in (None, "fro"), f"linalg.norm: of matrices there is only 'fro', got {ord!r}")
    return A.norm(ord, dim, keepdim)


def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    return _engine.cross(input, other, dim)


def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    return (x * y).sum(dim)


def solve(A: Tensor, B: Tensor) -> Tensor:
    """By the inverse, in float64."""
    are_vectors = B.ndim == 1 or B.shape == A.shape[:-1]
    solutions = inv(A.double()) @ (B.unsqueeze(-1) if are_vectors else B).double()
    return (solutions.squeeze(-1) if are_vectors else solutions).to(A.dtype)
