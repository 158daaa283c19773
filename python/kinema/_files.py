import os
from collections.abc import Mapping
from typing import Any

from . import _engine
from ._arguments import require
from ._tensor import Tensor

_Path = str | os.PathLike[str]


def load(path: _Path, map_location: str | None = None, *, weights_only: bool = True) -> Any:
    """What `save` or `torch.save` stored, a .npy file's array, or a folder's weights. Nothing in a file is executed."""

    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: moved(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(moved, value))
        return value.to(map_location) if isinstance(value, Tensor) else value

    return moved(_engine.read_any(path))


def load_weights(path: _Path) -> dict[str, Tensor]:
    """The network's weights in a file, a run or a Hugging Face folder, without what is wrapped around them."""
    return dict(_engine.read_weights(path))


def save(tensors: Any, path: _Path) -> None:
    """Writes a file whole or not at all: safetensors if it is so named, and otherwise as `torch.save` does."""
    if not os.fspath(path).endswith(".safetensors"):
        _engine.write_torch(path, tensors)
        return
    is_flat = isinstance(tensors, Mapping) and all(isinstance(value, Tensor) for value in tensors.values())
    require(is_flat, f"save: {path} can hold only named tensors. A .pt file holds nested values")
    _engine.write_safetensors(path, list(tensors.items()))
