from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from .. import _engine
from .._absent import absent
from .._arguments import FLOATING, require
from .._creation import empty
from .._engine import DType
from .._exchange import shared
from .._hooks import Hooks, RemovableHandle
from .._tensor import Tensor, clear_gradients

Self = TypeVar("Self", bound="Module")

_EXTRA_STATE = "_extra_state"


class Parameter(Tensor):
    """A leaf that a Module lists when it is one of its attributes. It shares `data`'s memory."""

    _is_shared = False

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        super().__init__(empty(0) if data is None else data.detach())
        self.requires_grad = requires_grad


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Module:
    """A network, or a part of one. Its parameters and its parts are found among its attributes."""

    training = True
    forward: Callable[..., Any]
    _is_saved: Mapping[str, bool] = {}  # by a buffer's name
    _untrained: Mapping[str, Parameter] = {}  # those that were registered as buffers
    _hooks: tuple[Hooks, Hooks] | None = None  # before and after `forward`

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            raise absent(type(self).__name__, name, dir(self) if name[0] != "_" else ())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._hooks is None:
            return self.forward(*args, **kwargs)
        for hook in tuple(self._hooks[0]):
            args, kwargs = hook(self, args, kwargs)
        output = self.forward(*args, **kwargs)
        for hook in tuple(self._hooks[1]):
            changed = hook(self, args, kwargs, output)
            output = output if changed is None else changed
        return output

    def __repr__(self) -> str:
        parts = "".join(f"({name}): {child!r}\n" for name, child in self._modules.items())
        return f"{type(self).__name__}({self.extra_repr()}{parts and chr(10)}{textwrap.indent(parts, '  ')})"

    def extra_repr(self) -> str:
        settings = (item for item in vars(self).items() if isinstance(item[1], int | float | str | tuple))
        return ", ".join(f"{name}={value}" for name, value in settings if name[0] != "_" and name != "training")

    # Hooks

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """hook(module, args) may return other arguments."""

        def run(module: Module, args: Any, kwargs: Any) -> Any:
            if with_kwargs:
                return hook(module, args, kwargs) or (args, kwargs)
            changed = hook(module, args)
            return args if changed is None else changed if isinstance(changed, tuple) else (changed,), kwargs

        self._hooks = self._hooks or (Hooks(), Hooks())
        return self._hooks[0].add(run, prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """hook(module, args, output) may return another output."""

        def run(module: Module, args: Any, kwargs: Any, output: Any) -> Any:
            return hook(module, args, kwargs, output) if with_kwargs else hook(module, args, output)

        self._hooks = self._hooks or (Hooks(), Hooks())
        return self._hooks[1].add(run, prepend)

    # Parts

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """An attribute that moves with the parameters but is not trained. It is saved if it is `persistent`."""
        self._is_saved = {**self._is_saved, name: persistent}
        if isinstance(tensor, Parameter):
            self._untrained = {**self._untrained, name: tensor}
        setattr(self, name, tensor)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        setattr(self, name, param)

    def add_module(self, name: str, module: Module | None) -> None:
        if not isinstance(module, Module | None):
            raise TypeError(f"expected a Module, got {type(module).__name__}")
        vars(self)[name] = module

    @property
    def _modules(self) -> dict[str, Module]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Module)}

    @property
    def _parameters(self) -> dict[str, Parameter]:
        return {
            name: value
            for name, value in vars(self).items()
            if isinstance(value, Parameter) and value is not self._untrained.get(name)
        }

    @property
    def _buffers(self) -> dict[str, Tensor]:
        own = vars(self)
        return {name: own[name] for name in self._is_saved if isinstance(own.get(name), Tensor)}

    def _walk(self, prefix: str = "") -> Iterator[tuple[str, Module]]:
        yield prefix, self
        for name, child in self._modules.items():
            yield from child._walk(_joined(prefix, name))

    def _members(self, kind: str, prefix: str, recurse: bool) -> Iterator[tuple[str, Any]]:
        for path, module in self._walk(prefix) if recurse else [(prefix, self)]:
            for name, value in getattr(module, kind).items():
                yield _joined(path, name), value

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _once_each(self._members("_modules", "", False))

    def named_modules(self, prefix: str = "") -> Iterator[tuple[str, Module]]:
        return _once_each(self._walk(prefix))

    def named_parameters(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Parameter]]:
        return _once_each(self._members("_parameters", prefix, recurse))

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        return _once_each(self._members("_buffers", prefix, recurse))

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters("", recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers("", recurse))

    def get_submodule(self, target: str) -> Any:
        first, _, rest = target.partition(".")
        found = getattr(self, first) if first else self
        return found.get_submodule(rest) if rest else found

    get_parameter = get_buffer = get_submodule

    def apply(self: Self, fn: Callable[[Any], Any]) -> Self:
        """Calls `fn` on every module, parts first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # State

    def get_extra_state(self) -> Any:
        """A subclass may write this and `set_extra_state`, to have anything else in its `state_dict`."""
        raise NotImplementedError

    def set_extra_state(self, state: Any) -> None:
        raise NotImplementedError

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Module, method)

    @property
    def _saved(self) -> dict[str, Tensor]:
        return {name: x for name, x in (self._parameters | self._buffers).items() if self._is_saved.get(name, True)}

    def state_dict(
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Views of the parameters and of the persistent buffers. Each part's own `state_dict` adds to `destination`."""
        state = {} if destination is None else destination
        state.update((prefix + name, x if keep_vars else x.detach()) for name, x in self._saved.items())
        if self._overrides("get_extra_state"):
            state[prefix + _EXTRA_STATE] = self.get_extra_state()
        for name, child in self._modules.items():
            child.state_dict(destination=state, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> IncompatibleKeys:
        """Takes any library's arrays, and changes nothing unless all fits.

        Without `strict`, a name that only one side has is passed over, and returned.
        """
        own = dict(self._members("_saved", "", True))
        takers = {
            _joined(path, _EXTRA_STATE): part for path, part in self._walk() if part._overrides("set_extra_state")
        }
        names = own | takers
        common = {name: shared(state_dict[name]) for name in own if name in state_dict}
        odd = IncompatibleKeys([n for n in names if n not in state_dict], [n for n in state_dict if n not in names])
        faults = [
            f"{name} is {value.shape}, expected {own[name].shape}"
            for name, value in common.items()
            if value.shape != own[name].shape
        ]
        if strict:
            faults += [f"{name} is missing" for name in odd.missing_keys]
            faults += [f"{name} is not in the network" for name in odd.unexpected_keys]
        require(not faults, f"load_state_dict: {len(faults)} of the weights do not fit: {'; '.join(faults[:6])}")
        for name, value in common.items():
            own[name].detach().copy_(value.detach())
        for name, part in takers.items():
            if name in state_dict:
                part.set_extra_state(state_dict[name])
        return odd

    def to(
        self: Self,
        device: str | int | DType | Tensor | None = None,
        dtype: DType | None = None,
        non_blocking: bool = False,
        memory_format: str | None = None,
    ) -> Self:
        """Moves the parameters and buffers, and converts the floating-point ones. Make the optimiser afterwards."""
        if isinstance(device, Tensor):
            dtype, device = device.dtype, device.device
        elif isinstance(device, DType):
            device, dtype = None, device
        require(dtype is None or dtype in FLOATING, f"a module's type must be floating-point, got {dtype}")
        for module in self.modules():
            module._convert(device, dtype)
        return self

    def _convert(self, device: str | int | None, dtype: DType | None) -> None:
        for tensor in (self._parameters | self._buffers).values():
            moved = tensor.detach().to(device, dtype if tensor.is_floating_point() else None)
            if not _engine.shares_memory(moved, tensor):
                gradient = tensor.grad
                _engine.replace(tensor, moved.requires_grad_(tensor.requires_grad))
                if gradient is not None and tensor.requires_grad:
                    tensor.grad = gradient.to(moved)

    def cpu(self: Self) -> Self:
        return self.to("cpu")

    def cuda(self: Self, device: str | int = "cuda") -> Self:
        return self.to(device)

    def train(self: Self, mode: bool = True) -> Self:
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self: Self) -> Self:
        return self.train(False)

    def requires_grad_(self: Self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(list(self.parameters()), set_to_none)

    def half(self: Self) -> Self:
        return self.to(DType.float16)

    def bfloat16(self: Self) -> Self:
        return self.to(DType.bfloat16)

    def double(self: Self) -> Self:
        return self.to(DType.float64)

    def float(self: Self) -> Self:
        return self.to(DType.float32)


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _once_each(named: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """What has several names comes under the first."""
    first: dict[int, tuple[str, Any]] = {}
    for name, value in named:
        first.setdefault(id(value), (name, value))
    return iter(first.values())
