from ._absent import explaining
from ._scopes import autocast

__all__ = ["autocast"]
__getattr__ = explaining(__name__, __all__)
