"""The trainers' own measures. Images are [batch, channels, H, W] in [0, 1], and points [frames, count, 3]."""

from typing import Any

from . import _engine
from ._absent import explaining
from ._exchange import shared
from ._tensor import Tensor

__all__ = ["psnr", "ssim", "frechet_distance", "mpjpe", "pa_mpjpe"]
__getattr__ = explaining(__name__, __all__)


def psnr(a: Any, b: Any) -> Tensor:
    """In dB, for each image."""
    return _engine.psnr(shared(a), shared(b), (-3, -2, -1))


def ssim(a: Any, b: Any) -> Tensor:
    return _engine.ssim(shared(a), shared(b))


def frechet_distance(a: Any, b: Any) -> float:
    """Between Gaussians fitted to two sets of features [n, width]."""
    return _engine.frechet_distance(shared(a), shared(b))


def mpjpe(predicted: Any, truth: Any) -> Tensor:
    """Each frame's mean distance."""
    return _engine.mpjpe(shared(predicted), shared(truth))


def pa_mpjpe(predicted: Any, truth: Any) -> Tensor:
    """The same, after each frame has been turned, moved and scaled to fit."""
    target = shared(truth).detach().cpu()
    return _engine.mpjpe(_engine.procrustes_aligned(shared(predicted), target, 1, 1), target)
