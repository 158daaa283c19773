"""Losses. They are computed and returned in at least float32."""

from .. import _engine
from .._arguments import FLOATING, require
from .._indexing import as_int64
from .._pointwise import widened
from .._tensor import Tensor

__all__ = [
    "mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "binary_cross_entropy", "binary_cross_entropy_with_logits",
    "kl_div", "nll_loss", "cross_entropy",
]  # fmt: skip


_REDUCTIONS = dict(_engine.Reduction.__members__)


def _checked(reduction: str) -> str:
    if reduction not in _REDUCTIONS:
        require(False, f"reduction is 'mean', 'sum' or 'none', got {reduction!r}")
    return reduction


def _reduced(terms: Tensor, reduction: str) -> Tensor:
    return terms if _checked(reduction) == "none" else terms.sum() if reduction == "sum" else terms.mean()


def _require_alike(loss: str, input: Tensor, target: Tensor) -> None:
    if input.shape != target.shape:
        require(False, f"{loss}: the shapes {input.shape} and {target.shape} differ. Use expand to broadcast one")


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    _require_alike("mse_loss", input, target)
    if reduction == "mean":
        return _engine.mse_loss(input, target)
    return _reduced((widened(input) - target).square(), reduction)


def smooth_l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    _require_alike("smooth_l1_loss" if beta else "l1_loss", input, target)
    return _reduced(_engine.smooth_l1_terms(input, target, beta), reduction)


def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    return smooth_l1_loss(input, target, reduction=reduction, beta=0)


def huber_loss(input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    require(delta > 0, f"huber_loss: delta must be positive, got {delta}")
    return smooth_l1_loss(input, target, reduction=reduction, beta=delta) * delta


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    _require_alike("binary_cross_entropy", input, target)
    terms = _engine.binary_cross_entropy_terms(input, target)
    return _reduced(terms if weight is None else terms * weight, reduction)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    _require_alike("binary_cross_entropy_with_logits", input, target)
    terms = _engine.logistic_terms(input, target, pos_weight)
    return _reduced(terms if weight is None else terms * weight, reduction)


def kl_div(input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    terms = _engine.kl_terms(input, target, log_target)
    return terms.sum() / (input.shape or (1,))[0] if reduction == "batchmean" else _reduced(terms, reduction)


def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    return _engine.class_loss(input, as_int64(target), weight, ignore_index, 0, False, _REDUCTIONS[_checked(reduction)])


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """For logits [classes] or [batch, classes, ...], and targets that are classes or probabilities."""
    target = target if target.dtype in FLOATING else as_int64(target)
    way = _REDUCTIONS[_checked(reduction)]
    return _engine.class_loss(input, target, weight, ignore_index, label_smoothing, True, way)
