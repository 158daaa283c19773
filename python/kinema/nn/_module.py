from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from .. import _engine
from .._arguments import require
from .._tensor import Tensor

Self = TypeVar("Self", bound="Module")


class Parameter(Tensor):
    """A leaf that a Module lists when it is one of its attributes. It shares `data`'s memory."""

    __slots__ = ()

    def __init__(self, data: Tensor, requires_grad: bool = True) -> None:
        super().__init__(data.detach())
        self.requires_grad = requires_grad


class Module:
    """A network, or a part of one. Its parameters and its parts are found among its attributes."""

    training = True
    forward: Callable[..., Any]
    _buffers: tuple[str, ...] = ()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def register_buffer(self, name: str, tensor: Tensor) -> None:
        """An attribute that is saved and moved with the parameters, but not trained."""
        self._buffers = (*self._buffers, name)
        setattr(self, name, tensor)

    def named_modules(self, prefix: str = "") -> Iterator[tuple[str, Module]]:
        yield prefix, self
        for name, value in vars(self).items():
            if isinstance(value, Module):
                yield from value.named_modules(_joined(prefix, name))

    def _tensors(self) -> dict[str, Tensor]:
        return {
            _joined(prefix, name): value
            for prefix, module in self.named_modules()
            for name, value in vars(module).items()
            if isinstance(value, Parameter) or (isinstance(value, Tensor) and name in module._buffers)
        }

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """A parameter that has several names comes under the first."""
        first: dict[int, tuple[str, Parameter]] = {}
        for name, tensor in self._tensors().items():
            if isinstance(tensor, Parameter):
                first.setdefault(id(tensor), (name, tensor))
        return iter(first.values())

    def parameters(self) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters())

    def state_dict(self) -> dict[str, Tensor]:
        """Views of the parameters and buffers."""
        return {name: tensor.detach() for name, tensor in self._tensors().items()}

    def load_state_dict(self, state_dict: Mapping[str, Tensor], strict: bool = True) -> None:
        """Changes nothing unless all fits. Without `strict`, a name that only one side has is passed over."""
        own = self.state_dict()
        common = {name: state_dict[name] for name in own if name in state_dict}
        faults = [f"{name} is not a kinema.Tensor" for name, value in common.items() if not isinstance(value, Tensor)]
        faults += [
            f"{name} is {tuple(value.shape)}, expected {own[name].shape}"
            for name, value in common.items()
            if value.shape != own[name].shape
        ]
        if strict:
            faults += [f"{name} is missing" for name in own if name not in common]
            faults += [f"{name} is not in the network" for name in state_dict if name not in common]
        require(not faults, f"load_state_dict: {len(faults)} of the weights do not fit: {'; '.join(faults[:6])}")
        for name, value in common.items():
            own[name].copy_(value.detach())

    def to(self: Self, device: str) -> Self:
        """Moves the parameters and buffers. Make the optimiser afterwards."""
        for tensor in self._tensors().values():
            moved = tensor.detach().to(device)
            if moved.device != tensor.device:
                _engine.replace(tensor, moved.requires_grad_(tensor.requires_grad))
        return self

    def train(self: Self, mode: bool = True) -> Self:
        for _, module in self.named_modules():
            module.training = mode
        return self

    def eval(self: Self) -> Self:
        return self.train(False)

    def requires_grad_(self: Self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = None


class ModuleList(Module):
    def __init__(self, modules: Iterable[Module] = ()) -> None:
        for module in modules:
            self.append(module)

    def append(self, module: Module) -> None:
        if not isinstance(module, Module):
            raise TypeError(f"expected a Module, got {type(module).__name__}")
        setattr(self, str(len(self)), module)

    def __iter__(self) -> Iterator[Module]:
        return (value for name, value in vars(self).items() if name.isdigit())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, position: int) -> Module:
        return list(self)[position]


class Sequential(ModuleList):
    def __init__(self, *modules: Module) -> None:
        super().__init__(modules)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name
