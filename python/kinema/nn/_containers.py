"""Lists and dicts whose items are a module's attributes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from .._tensor import Tensor
from ._module import Module, Parameter

Self = TypeVar("Self", bound="_List")


class _Container(Module):
    _kind: type = Module

    def _items(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if self._is_item(name, value)}

    def _is_item(self, name: str, value: Any) -> bool:
        return isinstance(value, self._kind) or (value is None and name.isdigit())

    def _put(self, name: str, value: Any) -> None:
        if self._kind is Parameter and isinstance(value, Tensor):
            vars(self)[name] = value if isinstance(value, Parameter) else Parameter(value)
        else:
            self.add_module(name, value)

    def __len__(self) -> int:
        return len(self._items())


class _List(_Container):
    def __init__(self, items: Iterable[Any] | None = None) -> None:
        self.extend(() if items is None else items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items().values())

    def __getitem__(self, position: int | slice) -> Any:
        found = list(self)[position]
        return self._of(found) if isinstance(position, slice) else found

    def _of(self, items: list[Any]) -> _List:
        return ParameterList(items) if self._kind is Parameter else ModuleList(items)

    def __setitem__(self, position: int, item: Any) -> None:
        self._put(list(self._items())[position], item)

    def __delitem__(self, position: int | slice) -> None:
        items = list(self)
        del items[position]
        self._renumber(items)

    def insert(self, position: int, item: Any) -> None:
        self._renumber([*list(self)[:position], item, *list(self)[position:]])

    def _renumber(self, items: list[Any]) -> None:
        for name in self._items():
            delattr(self, name)
        self.extend(items)

    def append(self: Self, item: Any) -> Self:
        return self.extend([item])

    def extend(self: Self, items: Iterable[Any]) -> Self:
        for position, item in enumerate(items, len(self)):
            self._put(str(position), item)
        return self

    __iadd__ = extend

    def __add__(self, other: Iterable[Any]) -> _List:
        return self._of([*self, *other])


class _Dict(_Container):
    def __init__(self, items: Mapping[str, Any] | Iterable[tuple[str, Any]] | None = None) -> None:
        self.update(() if items is None else items)

    def update(self, items: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> None:
        for name, item in dict(items).items():
            self[name] = item

    def __setitem__(self, name: str, item: Any) -> None:
        if hasattr(type(self), name) or "." in name:
            raise KeyError(f"{name!r} cannot name an item: it has a dot, or is an attribute of {type(self).__name__}")
        self._put(name, item)

    def __getitem__(self, name: str) -> Any:
        return self._items()[name]

    def __delitem__(self, name: str) -> None:
        del vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items())

    def __contains__(self, name: str) -> bool:
        return name in self._items()

    def keys(self) -> Iterable[str]:
        return self._items().keys()

    def values(self) -> Iterable[Any]:
        return self._items().values()

    def items(self) -> Iterable[tuple[str, Any]]:
        return self._items().items()


class ModuleList(_List):
    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__(modules)


class ModuleDict(_Dict):
    pass


class ParameterList(_List):
    _kind = Parameter


class ParameterDict(_Dict):
    _kind = Parameter


class Sequential(_List):
    """Of modules, or of one dict that names them."""

    def __init__(self, *modules: Any) -> None:
        is_named = len(modules) == 1 and isinstance(modules[0], Mapping)
        for name, module in modules[0].items() if is_named else enumerate(modules):
            self.add_module(str(name), module)

    def _of(self, items: list[Any]) -> Sequential:
        return Sequential(*items)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input
