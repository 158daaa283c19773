"""The step compiler, for loops of one's own."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

from . import _engine
from ._tensor import Tensor
from .nn import Module


class _Compiled:
    def __init__(self, function: Callable[..., Any], device: str | None, memory_budget: int, show_plan: Any) -> None:
        self._function, self._device, self._options = function, device, (memory_budget, show_plan)
        self._compilers: dict[tuple[int, str], _engine.Compiler] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A copy makes its own plans."""
        return vars(self) | {"_compilers": {}}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        devices = (x.device for x in (*args, *kwargs.values()) if isinstance(x, Tensor))
        key = threading.get_ident(), str(self._device or next(devices, "auto"))
        if key not in self._compilers:
            self._compilers[key] = _engine.Compiler(key[1], *self._options)
        return self._compilers[key].run(lambda: self._function(*args, **kwargs))


def compile(
    model: Any = None,
    *,
    device: str | None = None,
    activations_gib: float = 0,
    show_plan: Callable[[str], None] = lambda plan: None,
    **pytorchs_options: Any,
) -> Any:
    """The function, with its kernel calls fused. Put a whole step in it: forward, backward and the optimiser.

    It runs on the device of its first tensor, unless one is named. A module is compiled in place, forward only.
    PyTorch's `mode`, `dynamic` and `fullgraph` mean nothing here.
    """
    if unknown := set(pytorchs_options) - {"mode", "dynamic", "fullgraph", "backend", "options"}:
        raise TypeError(f"compile has no argument {unknown.pop()}")
    if model is None:
        return functools.partial(compile, device=device, activations_gib=activations_gib, show_plan=show_plan)
    is_module = isinstance(model, Module)
    compiled = _Compiled(model.forward if is_module else model, device, int(activations_gib * 2**30), show_plan)
    if is_module:
        model.forward = compiled
        return model
    return functools.wraps(model)(lambda *args, **kwargs: compiled(*args, **kwargs))
