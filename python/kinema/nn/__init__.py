"""Layers, with PyTorch's arguments, weight names and first values."""

from . import functional
from ._layers import (
    GELU,
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    Codebook,
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
    Dropout,
    Embedding,
    GroupNorm,
    LayerNorm,
    Linear,
    ReLU,
    RMSNorm,
    SiLU,
)
from ._module import Module, ModuleList, Parameter, Sequential

__all__ = [
    "functional", "Module", "ModuleList", "Sequential", "Parameter", "Linear", "Embedding", "Codebook",
    "Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d",
    "LayerNorm", "RMSNorm", "GroupNorm", "BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "Dropout", "ReLU", "GELU", "SiLU",
]  # fmt: skip
