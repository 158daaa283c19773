"""Clipping gradients. An optimiser's `max_norm` does it with no pass of its own."""

from collections.abc import Iterable

from .._absent import explaining
from .._creation import zeros
from .._shapes import stack
from .._tensor import Tensor

__all__ = ["clip_grad_norm_", "clip_grad_value_"]
__getattr__ = explaining(__name__, __all__)


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    gradients = (parameter.grad for parameter in ([parameters] if isinstance(parameters, Tensor) else parameters))
    return [gradient for gradient in gradients if gradient is not None]


def clip_grad_norm_(parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0) -> Tensor:
    """Scales the gradients so that their norm, taken together, is at most `max_norm`. Returns what it was."""
    gradients = _gradients(parameters)
    if not gradients:
        return zeros(())
    total = stack([gradient.norm(float(norm_type)) for gradient in gradients]).norm(float(norm_type))
    scale = (max_norm / (total + 1e-6)).clamp(max=1.0)
    for gradient in gradients:
        gradient.mul_(scale)
    return total


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    for gradient in _gradients(parameters):
        gradient.clamp_(-clip_value, clip_value)
