"""Layers, with PyTorch's arguments, weight names and first values."""

from .._absent import explaining
from . import _layers, _recurrent, _stateless, _transformer, functional, init, modules, utils
from ._containers import ModuleDict, ModuleList, ParameterDict, ParameterList, Sequential
from ._layers import *
from ._module import Module, Parameter
from ._recurrent import *
from ._stateless import *
from ._transformer import *

__all__ = [
    "functional", "init", "modules", "utils", "Module", "Parameter", "ModuleDict", "ModuleList", "ParameterDict",
    "ParameterList", "Sequential",
]  # fmt: skip
__all__ += _layers.__all__
__all__ += _recurrent.__all__
__all__ += _stateless.__all__
__all__ += _transformer.__all__
__getattr__ = explaining(__name__, __all__)
