"""Tensors from the arrays of other libraries."""

from __future__ import annotations

import sys
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _engine
from ._arguments import require
from ._engine import DType, TensorBase

if TYPE_CHECKING:
    from ._tensor import Tensor

CPU, CUDA = 1, 2  # as DLPack numbers them


def dlpack_device(device: str) -> tuple[int, int]:
    return (CPU, 0) if device == "cpu" else (CUDA, int(device.partition(":")[2] or 0))


def from_dlpack(array: Any) -> Tensor:
    """A tensor on the memory of any array that has `__dlpack__`, such as NumPy's and PyTorch's."""
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"from_dlpack: {type(array).__name__} has no __dlpack__. kinema.tensor converts it")
    kind, index = array.__dlpack_device__()
    torch = sys.modules.get("torch")  # it exports only from its current GPU
    with torch.cuda.device_of(array) if torch and isinstance(array, torch.Tensor) else nullcontext():
        stream = _engine.cuda_stream(index) if kind == CUDA else None
        try:
            capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:  # it is older than the protocol's versions
            capsule = array.__dlpack__(stream=stream)
        return _engine.from_capsule(capsule)


def shared(data: Any) -> Tensor:
    """`data` as a tensor, copied only if it has to be. Python's floats become float32, as in PyTorch."""
    if isinstance(data, TensorBase):
        return data  # type: ignore[return-value]
    if hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray | np.generic):
        return from_dlpack(data.detach() if hasattr(data, "detach") else data)
    array = np.asarray(data)
    name = array.dtype.name
    if name == "float64" and not isinstance(data, np.ndarray | np.generic):
        name = "float32"
    if name in ("int8", "int16", "uint16", "uint32"):
        name = "int64"
    require(name in DType.__members__, f"a tensor cannot hold NumPy's {array.dtype}")
    fits = array.dtype == name and array.flags.behaved and all(stride >= 0 for stride in array.strides)
    return from_dlpack(array if fits else array.astype(name))


def tensor(data: Any, dtype: DType | None = None, device: str | None = None, requires_grad: bool = False) -> Tensor:
    """A copy of a number, of nested lists, or of any library's array."""
    if dtype is not None and not hasattr(data, "__dlpack__"):
        data = np.asarray(data)  # not rounded to float32 on the way
    source = shared(data).detach()
    result = source.to(device, dtype)
    return (result.clone() if _engine.shares_memory(result, source) else result).requires_grad_(requires_grad)


def as_tensor(data: Any, dtype: DType | None = None, device: str | None = None) -> Tensor:
    """Copied only if it has to be."""
    return shared(data).to(device, dtype) if hasattr(data, "__dlpack__") else tensor(data, dtype, device)


def from_numpy(array: Any) -> Tensor:
    """On the array's memory, unless its type or its strides need a copy."""
    return shared(array)
