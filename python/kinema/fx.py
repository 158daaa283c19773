"""Model files mark functions for PyTorch's tracer. There is none here, so the mark changes nothing."""

from ._absent import explaining
from .jit import script as wrap

__all__ = ["wrap"]
__getattr__ = explaining(__name__, __all__)
