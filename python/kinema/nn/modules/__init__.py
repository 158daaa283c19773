"""The places in PyTorch's own tree from which model files often import."""

from . import batchnorm, conv, instancenorm, utils

__all__ = ["batchnorm", "conv", "instancenorm", "utils"]
