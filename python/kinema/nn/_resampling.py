import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from .. import _engine
from .._arguments import HALF, Ints, per_axis, require
from .._engine import DType
from .._exchange import tensor
from .._tensor import Tensor, widened


def _suits_kernels(images: Tensor) -> bool:
    return images.ndim == 4 and images.numel() > 0 and images.dtype in (DType.float32, *HALF)


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    r = upscale_factor
    require(input.ndim >= 3 and r > 0 and input.size(-3) % r**2 == 0, f"pixel_shuffle: {r} does not fit {input.shape}")
    if r == 2 and _suits_kernels(input):
        return _engine.pixel_shuffle(input)
    blocks = input.unflatten(-3, (input.size(-3) // r**2, r, r))
    return blocks.movedim((-4, -3), (-3, -1)).flatten(-4, -3).flatten(-2)


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    r = downscale_factor
    fits = input.ndim >= 3 and r > 0 and input.size(-2) % r == input.size(-1) % r == 0
    require(fits, f"pixel_unshuffle: {r} does not fit {input.shape}")
    if r == 2 and _suits_kernels(input):
        return _engine.pixel_unshuffle(input)
    blocks = input.unflatten(-2, (input.size(-2) // r, r)).unflatten(-1, (input.size(-1) // r, r))
    return blocks.movedim((-3, -1), (-4, -3)).flatten(-5, -3)


def interpolate(
    input: Tensor,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Literal["nearest", "bilinear"] = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Tensor:
    old = input.shape[2:]
    fits = (mode == "nearest" and len(old) > 0 and align_corners is None) or (mode == "bilinear" and len(old) == 2)
    require(fits, f"interpolate: expected 'nearest', or 'bilinear' for images, got {mode!r} for {input.shape}")
    require((size is None) != (scale_factor is None), "interpolate: give either size or scale_factor")
    factors: list[float] = []
    if scale_factor is not None:
        factors = list(scale_factor) if isinstance(scale_factor, Sequence) else [scale_factor] * len(old)
        require(len(factors) == len(old), f"interpolate: scale_factor {scale_factor} does not fit {input.shape}")
    new = (
        [math.floor(length * factors[i]) for i, length in enumerate(old)]
        if size is None
        else per_axis("size", size, len(old), 1)
    )
    require(min(*old, *new) > 0, f"interpolate: cannot resize {old} to {new}")
    ratios = [before / after for before, after in zip(old, new, strict=True)]
    steps = [1 / factor for factor in factors] if factors and not recompute_scale_factor else ratios

    if mode == "nearest":
        if steps == ratios == [0.5, 0.5] and _suits_kernels(input):
            return _engine.upsample_nearest(input)
        for axis, (length, step) in enumerate(zip(new, steps, strict=True), 2):
            # PyTorch finds the source in float32, which decides some ties.
            sources = (np.arange(length, dtype=np.float32) * np.float32(step)).astype(np.int64)
            input = input.index_select(axis, tensor(np.minimum(sources, input.size(axis) - 1), device=input.device))
        return input

    x = widened(input)
    if steps == ratios and not align_corners and x.dtype == DType.float32 and x.numel() > 0:
        return _engine.resize_bilinear(x, *new).to(input.dtype)
    for axis, (length, step) in enumerate(zip(new, steps, strict=True), 2):
        last = x.size(axis) - 1
        centres = (
            np.linspace(0, last, length) if align_corners else ((np.arange(length) + 0.5) * step - 0.5).clip(0, last)
        )
        below = centres.astype(np.int64)
        low, high = (x.index_select(axis, tensor(at, device=x.device)) for at in (below, np.minimum(below + 1, last)))
        x = low.lerp(high, tensor(centres - below, x.dtype, x.device).reshape(-1, *[1] * (x.ndim - 1 - axis)))
    return x.to(input.dtype)
