"""Convolution and pooling over one to three axes. What the kernels lack is composed of other ops."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from .. import _engine
from .._arguments import Ints, per_axis, require
from .._creation import arange, full
from .._tensor import Tensor, cat, where

Padding = Ints | Literal["valid", "same"]


def _padded(x: Tensor, axis: int, before: int, after: int, value: float) -> Tensor:
    def margin(size: int) -> Tensor:
        return full([*x.shape[:axis], size, *x.shape[axis + 1 :]], value, dtype=x.dtype, device=x.device)

    return cat([margin(before), x, margin(after)], axis) if before or after else x


def _dilated(weight: Tensor, dilation: Sequence[int]) -> Tensor:
    """With zeros between its taps."""
    for axis, step in enumerate(dilation, 2):
        if step > 1:
            spaced = _padded(weight.unsqueeze(axis + 1), axis + 1, 0, step - 1, 0).flatten(axis, axis + 1)
            weight = spaced.narrow(axis, 0, spaced.size(axis) - step + 1)
    return weight


def _batched(x: Tensor, axes: int) -> Tensor:
    require(x.ndim in (axes + 1, axes + 2), f"expected [batch, channels] or [channels] and {axes} sizes, got {x.shape}")
    return x.unsqueeze(0) if x.ndim == axes + 1 else x


def _convolve(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    window: tuple[list[int], list[int], list[int]],
    groups: int,
    transposed: bool,
) -> Tensor:
    stride, before, after = window
    x = _batched(input, len(stride))
    require(weight.ndim == x.ndim, f"the weight {weight.shape} does not have the axes of the input {input.shape}")
    keeps_size = max(stride) == 1 and before == after and [2 * pad + 1 for pad in before] == list(weight.shape[2:])
    if groups == 1:
        y = _engine.conv(x, weight, bias, *window, transposed)
    else:
        fits = groups > 0 and weight.size(0) % groups == 0
        require(
            fits and x.size(1) == (weight.size(0) if transposed else weight.size(1) * groups),
            f"the input {input.shape} and the weight {weight.shape} do not make {groups} groups",
        )
        if keeps_size and x.ndim == 4 and x.numel() > 0 and not transposed:
            y = _engine.grouped_conv(x, weight, bias)
        else:
            require(bias is None or bias.numel() % groups == 0, f"the bias does not make {groups} groups")
            biases = [None] * groups if bias is None else bias.chunk(groups)
            parts = zip(x.chunk(groups, 1), weight.chunk(groups), biases, strict=True)
            y = cat([_engine.conv(*part, *window, transposed) for part in parts], 1)
    return y if x is input else y.squeeze(0)


@dataclass(frozen=True)
class Convolution:
    axes: int

    def __call__(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        groups: int = 1,
    ) -> Tensor:
        strides = per_axis("stride", stride, self.axes, 1)
        weight = _dilated(weight, per_axis("dilation", dilation, self.axes, 1))
        if isinstance(padding, str):
            keeps_size = padding == "same" and max(strides) == 1
            require(
                keeps_size or padding == "valid", f"padding is 'valid', or with a stride of 1 'same', got {padding!r}"
            )
            before = [(size - 1) // 2 * keeps_size for size in weight.shape[2:]]
            after = [size // 2 * keeps_size for size in weight.shape[2:]]
        else:
            before = after = per_axis("padding", padding, self.axes, 0)
        return _convolve(input, weight, bias, (strides, before, after), groups, transposed=False)


@dataclass(frozen=True)
class TransposedConvolution:
    axes: int

    def __call__(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        dilation: Ints = 1,
    ) -> Tensor:
        strides, steps = per_axis("stride", stride, self.axes, 1), per_axis("dilation", dilation, self.axes, 1)
        before = per_axis("padding", padding, self.axes, 0)
        extra = per_axis("output_padding", output_padding, self.axes, 0)
        require(
            all(more < max(limits) for more, *limits in zip(extra, strides, steps, strict=True)),
            f"output_padding {output_padding} must be below the stride or the dilation",
        )
        after = [pad - more for pad, more in zip(before, extra, strict=True)]
        return _convolve(input, _dilated(weight, steps), bias, (strides, before, after), groups, transposed=True)


@dataclass(frozen=True)
class _Sweep:
    """A pooling window's way along one axis."""

    size: int
    kernel: int
    stride: int
    before: int
    dilation: int
    ceil_mode: bool

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def count(self) -> int:
        room = self.size + 2 * self.before - self.span
        if not self.ceil_mode:
            return room // self.stride + 1
        return min(-(-room // self.stride), (self.size + self.before - 1) // self.stride) + 1

    @property
    def after(self) -> int:
        return max((self.count - 1) * self.stride + self.span - self.size - self.before, 0)

    def tap(self, k: int) -> slice:
        return slice(k * self.dilation, k * self.dilation + (self.count - 1) * self.stride + 1, self.stride)


@dataclass(frozen=True)
class MaxPool:
    axes: int

    def __call__(
        self,
        input: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """A tensor, or with `return_indices` a pair."""
        x = _batched(input, self.axes)
        kernel, before = per_axis("kernel_size", kernel_size, self.axes, 1), per_axis("padding", padding, self.axes, 0)
        strides = per_axis("stride", stride, self.axes, 1) if stride is not None else kernel
        steps = per_axis("dilation", dilation, self.axes, 1)
        sweeps = [_Sweep(*axis, ceil_mode) for axis in zip(x.shape[2:], kernel, strides, before, steps, strict=True)]
        require(
            min(x.shape[1:]) > 0 and all(2 * sweep.before <= sweep.kernel and sweep.count > 0 for sweep in sweeps),
            f"max_pool: the kernel {kernel} with padding {before}, at most half of it, does not fit {input.shape}",
        )
        fused = max(steps) == 1 and math.prod(kernel) <= 256
        results = list(_pool_tap_by_tap(x, sweeps)) if return_indices or not fused else [x]
        if fused:
            results[0] = _engine.max_pool(x, kernel, strides, before, [sweep.after for sweep in sweeps])
        results = [result if x is input else result.squeeze(0) for result in results]
        return tuple(results) if return_indices else results[0]


def _pool_tap_by_tap(x: Tensor, sweeps: list[_Sweep]) -> tuple[Tensor, Tensor]:
    positions = arange(math.prod(x.shape[2:]), device=x.device).reshape(1, 1, *x.shape[2:])
    for axis, sweep in enumerate(sweeps, 2):
        x = _padded(x, axis, sweep.before, sweep.after, -math.inf)
        positions = _padded(positions, axis, sweep.before, sweep.after, -1)
    first, *others = (
        (..., *tap) for tap in itertools.product(*(map(sweep.tap, range(sweep.kernel)) for sweep in sweeps))
    )
    best, winner = x[first], positions[first].expand(x[first].shape)
    for tap in others:
        value = x[tap]
        wins = (value > best) | (value != value) | (winner < 0)
        best, winner = where(wins, value, best), where(wins, positions[tap], winner)
    return best, winner
