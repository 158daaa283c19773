"""Layers that have weights. Each takes `device` and `dtype` last."""

import math
from typing import Any

from .. import _engine
from .._arguments import Ints, ints, per_axis, require
from .._creation import empty, full, ones, zeros
from .._engine import Border, DType
from .._random import next_clock, randn
from .._tensor import Tensor
from . import _convolution, functional, init
from ._module import Module, Parameter

__all__ = [
    "Linear", "Embedding", "Codebook", "PReLU", "Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d",
    "ConvTranspose3d", "LayerNorm", "RMSNorm", "GroupNorm", "BatchNorm1d", "BatchNorm2d", "BatchNorm3d",
    "SyncBatchNorm", "InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d",
]  # fmt: skip


class _Product(Module):
    weight: Parameter
    bias: Parameter | None

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(math.prod(self.weight.shape[1:]) or 1)
        init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            init.uniform_(self.bias, -bound, bound)


class Linear(_Product):
    def __init__(self, in_features: int, out_features: int, bias: bool = True, **factory: Any) -> None:
        self.in_features, self.out_features = in_features, out_features
        self.weight = Parameter(empty(out_features, in_features, **factory))
        self.bias = Parameter(empty(out_features, **factory)) if bias else None
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return _engine.linear(input, self.weight, self.bias)


class Embedding(Module):
    def __init__(self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None, **factory: Any) -> None:
        self.num_embeddings, self.embedding_dim, self.padding_idx = num_embeddings, embedding_dim, padding_idx
        self.weight = Parameter(empty(num_embeddings, embedding_dim, **factory))
        self.reset_parameters()

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, padding_idx: int | None = None) -> "Embedding":
        table = cls(len(embeddings), embeddings.size(1), padding_idx)
        table.weight = Parameter(embeddings, not freeze)
        return table

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.data[self.padding_idx] = 0

    def forward(self, input: Tensor) -> Tensor:
        return functional.embedding(input, self.weight, self.padding_idx)


class PReLU(Module):
    def __init__(self, num_parameters: int = 1, init: float = 0.25, **factory: Any) -> None:
        self.weight = Parameter(full(num_parameters, float(init), **factory))

    def forward(self, input: Tensor) -> Tensor:
        return functional.prelu(input, self.weight)


class _ConvNd(_Product):
    _axes: int

    def _per_axis(self, name: str, values: Ints, least: int) -> tuple[int, ...]:
        return tuple(per_axis(name, values, self._axes, least))

    def _make(self, first: int, second: int, bias: bool, factory: dict[str, Any]) -> None:
        """The weight is [first, second / groups, kernel...], laid out as the kernels read it."""
        groups = self.groups
        fits = groups > 0 and first % groups == second % groups == 0
        require(fits, f"{first} and {second} channels do not make {groups} groups")
        self.weight = Parameter(empty(first, *self.kernel_size, second // groups, **factory).movedim(-1, 1))
        self.bias = Parameter(empty(self.out_channels, **factory)) if bias else None
        self.reset_parameters()

    def _keep(self, channels: tuple[int, int], kernel_size: Ints, stride: Ints, dilation: Ints, groups: int) -> None:
        (self.in_channels, self.out_channels), self.groups = channels, groups
        self.kernel_size = self._per_axis("kernel_size", kernel_size, 1)
        self.stride, self.dilation = self._per_axis("stride", stride, 1), self._per_axis("dilation", dilation, 1)


class _Conv(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: _convolution.Padding = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        **factory: Any,
    ) -> None:
        modes = "zeros", "reflect", "replicate", "circular"
        require(padding_mode in modes, f"padding_mode is one of {', '.join(modes)}, got {padding_mode!r}")
        self._keep((in_channels, out_channels), kernel_size, stride, dilation, groups)
        self.padding: Any = padding if isinstance(padding, str) else self._per_axis("padding", padding, 0)
        self.padding_mode = padding_mode
        self._make(out_channels, in_channels, bias, factory)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            before, after = _convolution.margins(padding, self.kernel_size, list(self.stride), list(self.dilation))
            input, padding = _engine.pad(input, before, after, Border[self.padding_mode], 0), 0
        conv = (functional.conv1d, functional.conv2d, functional.conv3d)[self._axes - 1]
        return conv(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class Conv1d(_Conv):
    _axes = 1


class Conv2d(_Conv):
    _axes = 2


class Conv3d(_Conv):
    _axes = 3


class _ConvTranspose(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Ints = 1,
        padding_mode: str = "zeros",
        **factory: Any,
    ) -> None:
        require(padding_mode == "zeros", f"a transposed convolution pads only with zeros, got {padding_mode!r}")
        self._keep((in_channels, out_channels), kernel_size, stride, dilation, groups)
        self.padding = self._per_axis("padding", padding, 0)
        self.output_padding = self._per_axis("output_padding", output_padding, 0)
        self._make(in_channels, out_channels, bias, factory)

    def forward(self, input: Tensor) -> Tensor:
        conv = (functional.conv_transpose1d, functional.conv_transpose2d, functional.conv_transpose3d)[self._axes - 1]
        return conv(
            input, self.weight, self.bias, self.stride, self.padding, self.output_padding, self.groups, self.dilation
        )


class ConvTranspose1d(_ConvTranspose):
    _axes = 1


class ConvTranspose2d(_ConvTranspose):
    _axes = 2


class ConvTranspose3d(_ConvTranspose):
    _axes = 3


class _Norm(Module):
    def _make(self, shape: Ints, has_weight: bool, has_bias: bool, factory: dict[str, Any]) -> None:
        self.weight = Parameter(ones(shape, **factory)) if has_weight else None
        self.bias = Parameter(zeros(shape, **factory)) if has_weight and has_bias else None

    def reset_parameters(self) -> None:
        for parameter, value in (self.weight, 1), (self.bias, 0):
            if parameter is not None:
                init.constant_(parameter, value)


class LayerNorm(_Norm):
    def __init__(
        self,
        normalized_shape: Ints,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        **factory: Any,
    ) -> None:
        self.normalized_shape, self.eps, self.elementwise_affine = (
            tuple(ints(normalized_shape)),
            eps,
            elementwise_affine,
        )
        self._make(normalized_shape, elementwise_affine, bias, factory)

    def forward(self, input: Tensor) -> Tensor:
        return functional.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Norm):
    def __init__(
        self, normalized_shape: Ints, eps: float | None = None, elementwise_affine: bool = True, **factory: Any
    ) -> None:
        self.normalized_shape, self.eps, self.elementwise_affine = (
            tuple(ints(normalized_shape)),
            eps,
            elementwise_affine,
        )
        self._make(normalized_shape, elementwise_affine, False, factory)

    def forward(self, input: Tensor) -> Tensor:
        return functional.rms_norm(input, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Norm):
    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True, **factory: Any
    ) -> None:
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        self._make(num_channels, affine, True, factory)

    def forward(self, input: Tensor) -> Tensor:
        return functional.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _InstanceNorm(_Norm):
    _rank: int

    def __init__(self, num_features: int, eps: float = 1e-5, *, affine: bool = False, **factory: Any) -> None:
        require(
            not factory.pop("track_running_stats", False), "InstanceNorm keeps no running statistics. BatchNorm does"
        )
        self.num_features, self.eps, self.affine = num_features, eps, affine
        self._make(num_features, affine, True, factory)

    def forward(self, input: Tensor) -> Tensor:
        x = input.unsqueeze(0) if input.ndim < self._rank else input
        return functional.instance_norm(x, weight=self.weight, bias=self.bias, eps=self.eps).reshape(input.shape)


class InstanceNorm1d(_InstanceNorm):
    _rank = 3


class InstanceNorm2d(_InstanceNorm):
    _rank = 4


class InstanceNorm3d(_InstanceNorm):
    _rank = 5


class _BatchNorm(_Norm):
    _ranks: tuple[int, ...]
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        **factory: Any,
    ) -> None:
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self._make(num_features, affine, True, factory)
        first_values = {
            "running_mean": zeros(num_features, **factory),
            "running_var": ones(num_features, **factory),
            "num_batches_tracked": zeros((), dtype=DType.int64, device=factory.get("device")),
        }
        for name, value in first_values.items():
            self.register_buffer(name, value if track_running_stats else None)

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim not in self._ranks:
            require(False, f"{type(self).__name__} cannot take the shape {input.shape}")
        count, momentum = self.num_batches_tracked, self.momentum
        if self.training and count is not None and not _engine.is_recomputing():
            count += 1
            momentum = 1 / int(count) if momentum is None else momentum
        statistics = self.running_mean, self.running_var
        is_fresh = self.training or self.running_mean is None
        return functional.batch_norm(input, *statistics, self.weight, self.bias, is_fresh, momentum or 0, self.eps)


class BatchNorm1d(_BatchNorm):
    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    _ranks = (5,)


class SyncBatchNorm(_BatchNorm):
    """In a Recipe every batch norm takes its statistics over all ranks, so there is nothing to convert."""

    _ranks = (2, 3, 4, 5)

    @staticmethod
    def convert_sync_batchnorm(module: Module) -> Module:
        return module


class Codebook(Module):
    """Vector quantisation as in VideoGPT, with its buffers' names.

    In training, codes follow a moving average of the vectors assigned to them, and restart from the data when they
    fall out of use. With `reset_on_restart`, a restart also resets the code's averages.
    """

    embeddings: Tensor

    def __init__(self, codes: int, width: int, decay: float = 0.99, reset_on_restart: bool = False) -> None:
        self.decay, self.reset_on_restart = decay, reset_on_restart
        self.register_buffer("embeddings", randn(codes, width))
        self.register_buffer("N", zeros(codes))
        self.register_buffer("z_avg", self.embeddings.clone())

    def forward(self, input: Tensor) -> tuple[Tensor, Tensor]:
        """For [..., width], the nearest vectors, which pass their gradient straight to `input`, and their codes."""
        return quantise(input, self._buffers, self.decay, self.reset_on_restart, self.training)


def quantise(
    z: Tensor, buffers: dict[str, Tensor], decay: float, reset_on_restart: bool, training: bool
) -> tuple[Tensor, Tensor]:
    width = buffers["embeddings"].size(1)
    require(z.shape[-1:] == (width,) and z.numel() > 0, f"the codebook takes [..., {width}], got {z.shape}")
    require(0 <= decay <= 1, f"the codebook's decay must be in [0, 1], got {decay}")
    clock, rows = next_clock() if training else (), z.reshape(-1, width)
    codes, vectors, updated = _engine.quantise(rows, list(buffers.items()), decay, reset_on_restart, training, clock)
    for name, value in () if _engine.is_recomputing() else updated:
        buffers[name].copy_(value)
    return _engine.straight_through(vectors.reshape(z.shape), z), codes.reshape(z.shape[:-1])
