from .._absent import explaining
from . import checkpoint, data

__all__ = ["checkpoint", "data"]
__getattr__ = explaining(__name__, __all__)
