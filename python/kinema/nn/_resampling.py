"""Padding, resizing and sampling images."""

import math
from collections.abc import Sequence

from .. import _engine
from .._arguments import Ints, per_axis, require
from .._engine import Border, Interpolation
from .._tensor import Tensor

# With the number of axes that each is for, if it is not for any.
_MODES = {
    "nearest": (Interpolation.nearest, 0),
    "nearest-exact": (Interpolation.nearest_exact, 0),
    "area": (Interpolation.nearest, 0),
    "linear": (Interpolation.linear, 1),
    "bilinear": (Interpolation.linear, 2),
    "trilinear": (Interpolation.linear, 3),
    "bicubic": (Interpolation.cubic, 2),
}
_GRID_BORDERS = {"zeros": Border.constant, "border": Border.replicate, "reflection": Border.reflect}


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """`pad` has the margins before and after the last axis, then those of the one before it, and so on."""
    require(mode in Border.__members__, f"pad: the mode is one of {', '.join(Border.__members__)}, got {mode!r}")
    return _engine.pad(input, tuple(pad[0::2])[::-1], tuple(pad[1::2])[::-1], Border[mode], value or 0)


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    return _engine.pixel_shuffle(input, upscale_factor)


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    return _engine.pixel_unshuffle(input, downscale_factor)


def _patching(kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints) -> _engine.Patching:
    kernel, hops = per_axis("kernel_size", kernel_size, 2, 1), per_axis("stride", stride, 2, 1)
    return _engine.Patching(kernel, hops, per_axis("padding", padding, 2, 0), per_axis("dilation", dilation, 2, 1))


def unfold(input: Tensor, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1) -> Tensor:
    """The patches of images, as [..., channels * taps, patches]."""
    return _engine.unfold(input, _patching(kernel_size, dilation, padding, stride))


def fold(
    input: Tensor, output_size: Ints, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
) -> Tensor:
    """The adjoint of `unfold`: overlapping patches add up."""
    size = per_axis("output_size", output_size, 2, 1)
    return _engine.fold(input, size, _patching(kernel_size, dilation, padding, stride))


def interpolate(
    input: Tensor,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    old = input.shape[2:]
    if mode not in _MODES:
        require(False, f"interpolate: the mode is one of {', '.join(_MODES)}, got {mode!r}")
    way, axes = _MODES[mode]
    if not old or axes not in (0, len(old)):
        require(False, f"interpolate: {mode!r} does not fit {input.shape}")
    if axes == 0 and align_corners is not None:
        require(False, f"interpolate: {mode!r} has no corners to align")
    if antialias and axes != 2:
        require(False, f"interpolate: antialias is for 'bilinear' and 'bicubic', got {mode!r}")
    require((size is None) != (scale_factor is None), "interpolate: give either size or scale_factor")
    factors: list[float] = []
    if scale_factor is not None:
        factors = list(scale_factor) if isinstance(scale_factor, Sequence) else [scale_factor] * len(old)
        if len(factors) != len(old):
            require(False, f"interpolate: scale_factor {scale_factor} does not fit {input.shape}")
    if size is None:
        size = [math.floor(length * factor) for length, factor in zip(old, factors, strict=True)]
    new = per_axis("size", size, len(old), 1)
    if mode == "area":
        return _engine.adaptive_avg_pool(input, new)
    steps = [] if recompute_scale_factor else [1 / factor for factor in factors]
    return _engine.interpolate(input, new, way, bool(align_corners), steps, antialias)


def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    require(
        mode in ("bilinear", "bicubic", "nearest"),
        f"grid_sample: the mode is bilinear, bicubic or nearest, got {mode!r}",
    )
    require(padding_mode in _GRID_BORDERS, f"grid_sample: padding_mode is one of {', '.join(_GRID_BORDERS)}")
    return _engine.grid_sample(input, grid, _MODES[mode][0], _GRID_BORDERS[padding_mode], bool(align_corners))


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    return _engine.affine_grid(theta, size[2:], bool(align_corners))
