from .._layers import _InstanceNorm

__all__ = ["_InstanceNorm"]
