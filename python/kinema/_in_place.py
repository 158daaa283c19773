"""Writes in place. One that has a gradient moves the tensor, and all that shows its memory, to new memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _engine
from ._arguments import FLOATING, require
from ._engine import TensorBase
from ._pointwise import operand

if TYPE_CHECKING:
    from ._tensor import Operand, Tensor

# The storages that a Recipe's step must leave alone. A write moves the tensors on one to a copy first.
staged: set[int] = set()


@dataclass
class Copied:
    """A copy in place of a view that the layout does not allow. Writes to it, or to its views, are passed on."""

    whole: Tensor
    source: Tensor
    version: tuple[int, int]  # the source's, when the two last agreed


def as_view(result: Tensor, source: Tensor) -> Tensor:
    """`result` has the elements of `source` under another shape."""
    if _engine.shares_memory(result, source):
        return result
    view = _engine.reshape(result, result.shape)
    view._viewed = Copied(result, source, source._version)
    return view


def is_plain(target: Tensor) -> bool:
    """Whether a write only has to change its memory."""
    return target._viewed is None and not (staged and target._storage in staged)


def copy_(self: Tensor, source: Operand, non_blocking: bool = False) -> Tensor:
    value = operand(source, self)
    if isinstance(value, TensorBase):
        return _write(self, value, is_fresh=False)
    if (self.requires_grad and _engine.is_grad_enabled()) or not is_plain(self):
        return _write(self, self.new_full((), value), is_fresh=False)
    _engine.fill_(_engine.detach(self), value)
    return self


def assign_data(target: Tensor, value: Tensor) -> None:
    """Values that fit are copied in, so that an optimiser goes on with them. Other tensors keep the old ones."""
    if (value.shape, value.dtype, value.device) == (target.shape, target.dtype, target.device):
        if (value._storage, value._offset, value._strides) == (target._storage, target._offset, target._strides):
            return
        _unstage(target)
        if _engine.try_to_take_memory(target):
            target._viewed = None
            _engine.copy_(_engine.detach(target), _engine.detach(value))
            return
    target._viewed = None
    _engine.replace(target, value.detach().requires_grad_(target.requires_grad))


def _unstage(target: Tensor) -> None:
    if staged and target._storage in staged:
        _engine.move_all_to_copy(target)


def _write(target: Tensor, value: Tensor, is_fresh: bool) -> Tensor:
    copied: Any = target._viewed
    link = copied
    while link is not None:
        require(
            link.source._version == link.version,
            "this view is a copy, since its source's layout allows no other, and the source has changed since."
            " Take the view again before writing to it",
        )
        link = link.source._viewed
    _unstage(target)
    is_recorded = (
        (target.requires_grad or value.requires_grad) and _engine.is_grad_enabled() and target.dtype in FLOATING
    )
    if is_recorded:
        _engine.overwrite(target, value, is_fresh and value.requires_grad)
    else:
        _engine.copy_(_engine.detach(target), _engine.detach(value))
    if copied is not None:
        source, whole = copied.source, _engine.reshape(copied.whole, copied.source.shape)
        if not is_recorded or target._is_detached:
            source, whole = source.detach(), whole.detach()
        _write(source, whole, is_fresh=False)
        copied.version = copied.source._version
    return target


def _apply(op: Callable[..., Tensor], target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    # A detached tensor is written where it lies, and backward may need what was there.
    is_saved = (
        target._is_detached
        and _engine.is_grad_enabled()
        and any(isinstance(x, TensorBase) and x.requires_grad for x in (target, *args, *kwargs.values()))
    )
    return update(target, op(target.clone() if is_saved else target, *args, **kwargs))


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
        return _apply(op, self, other, **options)

    return method


def in_place(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return _apply(op, self, *args, **kwargs)

    return method
