"""einops' back end for Kinema's tensors, which einops finds among the subclasses of its own base class."""

import importlib.util
from typing import Any

from . import _products, _shapes
from ._creation import arange
from ._tensor import Tensor

if importlib.util.find_spec("einops") is not None:
    from einops._backends import AbstractBackend

    class Backend(AbstractBackend):
        framework_name = "kinema"
        stack_on_zeroth_dimension, concat = staticmethod(_shapes.stack), staticmethod(_shapes.cat)
        transpose, add_axis = staticmethod(_shapes.permute), staticmethod(_shapes.unsqueeze)
        tile, einsum, arange = staticmethod(_shapes.tile), staticmethod(_products.einsum), staticmethod(arange)
        is_float_type = staticmethod(Tensor.is_floating_point)

        def is_appropriate_type(self, tensor: Any) -> bool:
            return isinstance(tensor, Tensor)

        def reduce(self, x: Tensor, operation: str, axes: tuple[int, ...]) -> Any:
            return getattr(x, {"min": "amin", "max": "amax"}.get(operation, operation))(axes)

        def add_axes(self, x: Tensor, n_axes: int, pos2len: dict[int, int]) -> Tensor:
            for position in pos2len:
                x = x.unsqueeze(position)
            return x.expand([pos2len.get(axis, -1) for axis in range(n_axes)])
