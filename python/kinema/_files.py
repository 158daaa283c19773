import os
from collections.abc import Mapping

from . import _engine
from ._arguments import require
from ._tensor import Tensor


def load(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """The weights in a safetensors file, a file of `torch.save` or a Hugging Face folder. Nothing in it is executed."""
    return dict(_engine.read_weights(path))


def save(tensors: Mapping[str, Tensor], path: str | os.PathLike[str]) -> None:
    """Writes a safetensors file, whole or not at all."""
    require(os.fspath(path).endswith(".safetensors"), f"save writes safetensors, so {path} must end in .safetensors")
    _engine.write_safetensors(path, list(tensors.items()))
