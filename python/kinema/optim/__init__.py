"""The engine's optimisers, with PyTorch's arguments and parameter groups."""

from .._absent import explaining
from . import lr_scheduler
from ._optimizer import SGD, Adam, AdamW, Muon, Optimizer

__all__ = ["Optimizer", "AdamW", "Adam", "SGD", "Muon", "lr_scheduler"]
__getattr__ = explaining(__name__, __all__)
