from .._layers import _ConvNd

__all__ = ["_ConvNd"]
