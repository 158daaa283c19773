"""Writes in place. One that has a gradient moves the tensor, and all that shows its memory, to new memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import _engine
from ._arguments import FLOATING, require
from ._engine import TensorBase
from ._pointwise import operand

if TYPE_CHECKING:
    from ._tensor import Operand, Tensor

# The buffers of a Recipe's step, by id. A write moves one to new memory, which is kept only if the update is.
staged: set[int] = set()


def copy_(self: Tensor, source: Operand, non_blocking: bool = False) -> Tensor:
    value = operand(source, self)
    if isinstance(value, TensorBase):
        return _write(self, value, is_fresh=False)
    if (self.requires_grad and _engine.is_grad_enabled()) or self._viewed is not None or id(self) in staged:
        return _write(self, self.new_full((), value), is_fresh=False)
    _engine.fill_(_engine.detach(self), value)
    return self


def _write(target: Tensor, value: Tensor, is_fresh: bool) -> Tensor:
    if (target.requires_grad or value.requires_grad) and _engine.is_grad_enabled() and target.dtype in FLOATING:
        _engine.overwrite(target, value, is_fresh and value.requires_grad)
    elif id(target) in staged:
        _engine.replace(target, _engine.empty_like(target, target.dtype))
        _engine.copy_(target, _engine.detach(value))
    else:
        _engine.copy_(_engine.detach(target), _engine.detach(value))
    if target._viewed is not None:
        _write(target._viewed, target.reshape(target._viewed.shape), is_fresh=False)
    return target


def update(target: Tensor, result: Tensor) -> Tensor:
    """Stores what an op made of `target` there."""
    if result.shape != target.shape or (target.dtype not in FLOATING and result.dtype in FLOATING):
        require(False, f"{result.dtype.name} {result.shape} does not fit into {target.dtype.name} {target.shape}")
    return _write(target, result, is_fresh=not _engine.shares_memory(target, result))


def arithmetic(op: Callable[..., Tensor], at_once: Callable[[Tensor, Any], bool]) -> Callable[..., Tensor]:
    """Like `in_place`, but in one pass where `at_once` can."""

    def method(self: Tensor, other: Operand, **options: Any) -> Tensor:
        is_simple = not options and not staged and self._viewed is None
        if is_simple and at_once(self, operand(other, self)):
            return self
        return update(self, op(self, other, **options))

    return method


def in_place(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return update(self, op(self, *args, **kwargs))

    return method
