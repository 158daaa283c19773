from collections.abc import Iterable, Mapping

from . import _engine
from ._arguments import require
from ._engine import DType
from ._tensor import Tensor

__all__ = ["AdamW"]


class AdamW:
    """PyTorch's AdamW, which without weight decay is its Adam, in two passes over one flat buffer.

    The parameters move into that buffer, so views of them that were taken earlier no longer follow. `max_norm` clips
    the norm of all gradients together. `lr` may be changed between steps.
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        *,
        max_norm: float | None = None,
    ) -> None:
        self.lr = lr
        self._parameters = list({id(parameter): parameter for parameter in params}.values())
        for name, value in {"lr": lr, "eps": eps, "weight_decay": weight_decay}.items():
            require(value >= 0, f"AdamW: {name} must not be negative, got {value}")
        require(max_norm is None or max_norm > 0, f"AdamW: max_norm must be positive, got {max_norm}")
        for i, parameter in enumerate(self._parameters):
            is_leaf = isinstance(parameter, Tensor) and parameter.is_leaf and parameter.dtype == DType.float32
            require(is_leaf, f"AdamW: parameter {i} is not a leaf of float32")

        # A frozen parameter gets its place too, since it may be trained later.
        frozen = [parameter.requires_grad_() for parameter in self._parameters if not parameter.requires_grad]
        try:
            for parameter in self._parameters:
                _engine.move_to_own_memory(parameter)  # the engine frees it, and another library may hold the old one
            named = [(str(i), parameter) for i, parameter in enumerate(self._parameters)]
            self._optimizer = _engine.AdamW(named, *betas, eps, weight_decay, max_norm or 0)
        finally:
            for parameter in frozen:
                parameter.requires_grad = False
        self._addresses = [parameter.data_ptr() for parameter in self._parameters]

    def step(self) -> Tensor:
        """Updates the parameters that have a gradient, clears the gradients, and returns their norm before clipping.

        If that norm is not finite, nothing is updated.
        """
        require(
            self._addresses == [parameter.data_ptr() for parameter in self._parameters],
            "AdamW: a parameter has since been moved to another device or given to another optimiser",
        )
        return self._optimizer.step(self.lr)

    def zero_grad(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def state_dict(self) -> dict[str, Tensor]:
        """Views of `I.step`, `I.exp_avg` and `I.exp_avg_sq` for the parameter at each position I."""
        return dict(self._optimizer.state_dict())

    def load_state_dict(self, state_dict: Mapping[str, Tensor]) -> None:
        missing = [name for name in self.state_dict() if name not in state_dict]
        require(not missing, f"load_state_dict: the optimiser's state lacks {', '.join(missing[:3])}")
        self._optimizer.load(list(state_dict.items()))
