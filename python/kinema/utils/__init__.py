from .._absent import explaining
from . import checkpoint

__all__ = ["checkpoint"]
__getattr__ = explaining(__name__, __all__)
