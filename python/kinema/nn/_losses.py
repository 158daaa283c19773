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


def _reduced(terms: Tensor, reduction: str, weights: Tensor | None = None) -> Tensor:
    if reduction == "mean":
        return terms.mean() if weights is None else terms.sum() / weights.sum()
    require(reduction in ("sum", "none"), f"reduction is 'mean', 'sum' or 'none', got {reduction!r}")
    return terms.sum() if reduction == "sum" else terms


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


def _by_class(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignored: int,
    reduction: str,
    smoothing: float,
    of_logits: bool,
) -> Tensor:
    require(input.ndim > 0, "cross_entropy: the scores have no axis of classes")
    axis = min(input.ndim - 1, 1)
    if target.dtype in FLOATING:
        require(target.shape == input.shape, f"cross_entropy: probabilities {target.shape} do not fit {input.shape}")
        target = target.movedim(axis, -1)
    else:
        target, classes = as_int64(target), input.shape[axis]
        if not _engine.is_compiling(target):  # there a stray target gives NaN, and nothing waits
            lowest, highest = _engine.bounds(target, ignored)
            require(
                lowest >= 0 and highest < classes, f"cross_entropy: a target is neither in [0, {classes}) nor {ignored}"
            )
    terms, weights = _engine.class_terms(input.movedim(axis, -1), target, weight, ignored, smoothing, of_logits)
    return _reduced(terms, reduction, weights)


def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    return _by_class(input, as_int64(target), weight, ignore_index, reduction, 0, of_logits=False)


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
    return _by_class(input, target, weight, ignore_index, reduction, label_smoothing, of_logits=True)
