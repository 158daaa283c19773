"""Keeping a function's inputs for backward, in place of what it computes."""

from collections.abc import Callable
from typing import Any

from .. import _engine, _random
from .._tensor import Tensor

__all__ = ["checkpoint"]


def checkpoint(function: Callable[..., Any], *args: Any, use_reentrant: bool | None = None, **kwargs: Any) -> Any:
    """function(*args, **kwargs), which runs again during backward, with the same draws and precision."""
    tensors = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
    if not tensors or _engine.is_recomputing():
        return function(*args, **kwargs)
    state = _random.get_rng_state()
    results: list[Any] = []

    def run() -> None:
        if not _engine.is_recomputing():
            results.append(function(*args, **kwargs))
            return
        _random.replaying.generator = _random.Generator()
        _random.replaying.generator.set_state(state)
        try:
            function(*args, **kwargs)
        finally:
            _random.replaying.generator = None

    _engine.recompute(run, tensors[0])
    return results.pop()
