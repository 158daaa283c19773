"""Model files steer around PyTorch's compiler. Kinema's takes any code, so they need not."""

from ._absent import explaining
from .jit import is_scripting as is_compiling
from .jit import script as disable

__all__ = ["is_compiling", "disable"]
__getattr__ = explaining(__name__, __all__)
