"""Clipping gradients, which an optimiser's `max_norm` does with no pass of its own, and constraining weights."""

from collections.abc import Callable, Iterable

from .._absent import explaining
from .._creation import zeros
from .._random import randn
from .._scopes import no_grad
from .._shapes import stack
from .._tensor import Tensor
from ._module import Module, Parameter
from .functional import normalize

__all__ = ["clip_grad_norm_", "clip_grad_value_", "weight_norm", "spectral_norm"]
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


def _computed(module: Module, name: str, weight: Callable[[Module], Tensor]) -> Module:
    """The weight becomes a plain attribute, which is made again before each call."""
    setattr(module, name, getattr(module, name).detach())
    module.register_forward_pre_hook(lambda owner, _: setattr(owner, name, weight(owner)))
    return module


def weight_norm(module: Module, name: str = "weight", dim: int = 0) -> Module:
    """As the product of the lengths NAME_g and the directions of NAME_v."""
    first = getattr(module, name).detach()
    axes = [axis for axis in range(first.ndim) if axis != dim % first.ndim]

    def weight(owner: Module) -> Tensor:
        v: Tensor = getattr(owner, f"{name}_v")
        return v * (getattr(owner, f"{name}_g") / v.norm(2, axes, True))  # type: ignore[no-any-return]

    setattr(module, f"{name}_g", Parameter(first.norm(2, axes, True)))
    setattr(module, f"{name}_v", Parameter(first))
    return _computed(module, name, weight)


def spectral_norm(module: Module, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12) -> Module:
    """As NAME_orig over its largest singular value, which the buffers NAME_u and NAME_v track."""
    first, dim = getattr(module, name).detach(), int(hasattr(module, "output_padding"))

    def weight(owner: Module) -> Tensor:
        whole, u, v = (getattr(owner, f"{name}_{part}") for part in ("orig", "u", "v"))
        matrix = whole.movedim(dim, 0).flatten(1)
        with no_grad():
            for _ in range(n_power_iterations if owner.training else 0):
                v.copy_(normalize(u @ matrix, dim=0, eps=eps))
                u.copy_(normalize(matrix @ v, dim=0, eps=eps))
        return whole / (u.clone() @ matrix @ v.clone())  # type: ignore[no-any-return]

    setattr(module, f"{name}_orig", Parameter(first))
    for part, size in zip("uv", first.movedim(dim, 0).flatten(1).shape, strict=True):
        module.register_buffer(f"{name}_{part}", normalize(randn(size, device=first.device), dim=0))
    return _computed(module, name, weight)
