"""Convolution and pooling over one to three axes, with or without an axis for the batch."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

from .. import _engine
from .._arguments import Ints, per_axis, require
from .._tensor import Tensor

Padding = Ints | Literal["valid", "same"]


def _batched(x: Tensor, axes: int) -> Tensor:
    if x.ndim == axes + 2:
        return x
    require(x.ndim == axes + 1, f"expected [batch, channels] or [channels] and {axes} sizes, got {x.shape}")
    return x.unsqueeze(0)


def margins(padding: Padding, kernel: Sequence[int], stride: list[int], dilation: list[int]) -> tuple[list[int], ...]:
    """Before and after each axis."""
    if not isinstance(padding, str):
        return (per_axis("padding", padding, len(stride), 0),) * 2
    keeps_size = padding == "same" and max(stride) == 1
    require(keeps_size or padding == "valid", f"padding is 'valid', or with a stride of 1 'same', got {padding!r}")
    totals = [(size - 1) * step * keeps_size for size, step in zip(kernel, dilation, strict=False)]
    return [total // 2 for total in totals], [total - total // 2 for total in totals]


def convolution(axes: int) -> Callable[..., Tensor]:
    def conv(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        groups: int = 1,
    ) -> Tensor:
        x, strides, steps = (
            _batched(input, axes),
            per_axis("stride", stride, axes, 1),
            per_axis("dilation", dilation, axes, 1),
        )
        before, after = margins(padding, weight.shape[2:], strides, steps)
        y = _engine.conv(x, weight, bias, strides, before, after, steps, groups, False)
        return y if x is input else y.squeeze(0)

    return conv


def transposed_convolution(axes: int) -> Callable[..., Tensor]:
    def conv_transpose(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        dilation: Ints = 1,
    ) -> Tensor:
        x, strides, steps = (
            _batched(input, axes),
            per_axis("stride", stride, axes, 1),
            per_axis("dilation", dilation, axes, 1),
        )
        before, extra = per_axis("padding", padding, axes, 0), per_axis("output_padding", output_padding, axes, 0)
        require(
            all(more < max(limits) for more, *limits in zip(extra, strides, steps, strict=True)),
            f"output_padding {output_padding} must be below the stride or the dilation",
        )
        after = [pad - more for pad, more in zip(before, extra, strict=True)]
        y = _engine.conv(x, weight, bias, strides, before, after, steps, groups, True)
        return y if x is input else y.squeeze(0)

    return conv_transpose


def _any_pooling(
    axes: int, kernel: Ints, stride: Ints | None, padding: Ints, dilation: Ints, ceil: bool
) -> _engine.Pooling:
    sizes = per_axis("kernel_size", kernel, axes, 1)
    strides = sizes if stride is None or stride in ((), []) else per_axis("stride", stride, axes, 1)
    before, steps = per_axis("padding", padding, axes, 0), per_axis("dilation", dilation, axes, 1)
    return _engine.Pooling(sizes, strides, before, steps, bool(ceil))


@functools.lru_cache(typed=True)
def _square_pooling(
    axes: int, kernel: int, stride: int | None, padding: int, dilation: int, ceil: bool
) -> _engine.Pooling:
    """Remembered, since checking the arguments takes longer than pooling a small image."""
    return _any_pooling(axes, kernel, stride, padding, dilation, ceil)


def _pooling(axes: int, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil: bool) -> _engine.Pooling:
    is_square = type(kernel) is type(padding) is type(dilation) is int and (stride is None or type(stride) is int)
    return (_square_pooling if is_square else _any_pooling)(axes, kernel, stride, padding, dilation, ceil)


def max_pooling(axes: int) -> Callable[..., Any]:
    def max_pool(
        input: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """A tensor, or with `return_indices` a pair."""
        x = _batched(input, axes)
        found = _engine.max_pool(x, _pooling(axes, kernel_size, stride, padding, dilation, ceil_mode), return_indices)
        results = tuple(result if x is input else result.squeeze(0) for result in found[: 1 + return_indices])
        return results if return_indices else results[0]

    return max_pool


def average_pooling(axes: int) -> Callable[..., Tensor]:
    def avg_pool(
        input: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        if divisor_override == 0:
            raise _engine.InputError("avg_pool: the divisor must not be 0")
        x, pooling = _batched(input, axes), _pooling(axes, kernel_size, stride, padding, 1, ceil_mode)
        y = _engine.avg_pool(x, pooling, bool(count_include_pad), divisor_override or 0)
        return y if x is input else y.squeeze(0)

    return avg_pool


def adaptive_pooling(op: Callable[[Tensor, list[int]], Tensor], axes: int) -> Callable[..., Tensor]:
    def adaptive_pool(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
        """A size of None stays as it is."""
        sizes = output_size if isinstance(output_size, Sequence) else [output_size] * axes
        require(len(sizes) == axes, f"expected {axes} sizes to pool to, got {output_size}")
        old = _batched(input, axes).shape[2:]
        return op(input, [before if size is None else size for before, size in zip(old, sizes, strict=True)])

    return adaptive_pool
