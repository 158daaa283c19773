from collections.abc import Sequence

from . import _engine
from ._tensor import Tensor

__all__ = ["grad"]


def grad(
    outputs: Tensor, inputs: Tensor | Sequence[Tensor], grad_outputs: Tensor | None = None, retain_graph: bool = False
) -> tuple[Tensor | None, ...]:
    """The gradients of one tensor, with None for an input that it does not depend on. No `grad` is changed."""
    return tuple(_engine.grad(outputs, [inputs] if isinstance(inputs, Tensor) else inputs, grad_outputs, retain_graph))
