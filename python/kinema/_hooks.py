"""Functions that a user has registered, and can take away again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Hooks(list[Callable[..., Any]]):
    def add(self, hook: Callable[..., Any], first: bool = False) -> RemovableHandle:
        self.insert(0 if first else len(self), hook)
        return RemovableHandle(self, hook)


class RemovableHandle:
    def __init__(self, hooks: Hooks, hook: Callable[..., Any]) -> None:
        self._hooks, self._hook = hooks, hook

    def remove(self) -> None:
        if self._hook in self._hooks:
            self._hooks.remove(self._hook)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()
