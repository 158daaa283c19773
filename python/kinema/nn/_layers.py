import math
from typing import Literal

from .. import _engine
from .._arguments import Ints, ints, per_axis, require
from .._creation import ones, zeros
from .._engine import DType
from .._random import next_clock, rand, randn
from .._tensor import Tensor
from . import _convolution, functional
from ._module import Module, Parameter


def _uniform(shape: list[int], fan_in: int) -> Tensor:
    return (2 * rand(shape) - 1) / math.sqrt(fan_in or 1)


class Linear(Module):
    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.weight = Parameter(_uniform([out_features, in_features], in_features))
        self.bias = Parameter(_uniform([out_features], in_features)) if bias else None

    def forward(self, input: Tensor) -> Tensor:
        return functional.linear(input, self.weight, self.bias)


class Embedding(Module):
    def __init__(self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None) -> None:
        table = randn(num_embeddings, embedding_dim)
        if padding_idx is not None:
            table[padding_idx] = 0
        self.weight, self.padding_idx = Parameter(table), padding_idx

    def forward(self, input: Tensor) -> Tensor:
        return functional.embedding(input, self.weight, self.padding_idx)


def _filters(first: int, second: int, kernel: list[int], groups: int) -> Parameter:
    """[first, second / groups, kernel...], laid out as the kernels read it."""
    require(
        groups > 0 and first % groups == second % groups == 0,
        f"{first} and {second} channels do not make {groups} groups",
    )
    return Parameter(_uniform([first, *kernel, second // groups], math.prod(kernel) * second // groups).movedim(-1, 1))


class _Conv(Module):
    _axes: int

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
    ) -> None:
        self.weight = _filters(out_channels, in_channels, per_axis("kernel_size", kernel_size, self._axes, 1), groups)
        self.bias = Parameter(_uniform([out_channels], math.prod(self.weight.shape[1:]))) if bias else None
        self._window = stride, padding, dilation, groups

    def forward(self, input: Tensor) -> Tensor:
        return _convolution.Convolution(self._axes)(input, self.weight, self.bias, *self._window)


class Conv1d(_Conv):
    _axes = 1


class Conv2d(_Conv):
    _axes = 2


class Conv3d(_Conv):
    _axes = 3


class _ConvTranspose(Module):
    _axes: int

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
    ) -> None:
        self.weight = _filters(in_channels, out_channels, per_axis("kernel_size", kernel_size, self._axes, 1), groups)
        self.bias = Parameter(_uniform([out_channels], math.prod(self.weight.shape[1:]))) if bias else None
        self._window = stride, padding, output_padding, groups, dilation

    def forward(self, input: Tensor) -> Tensor:
        return _convolution.TransposedConvolution(self._axes)(input, self.weight, self.bias, *self._window)


class ConvTranspose1d(_ConvTranspose):
    _axes = 1


class ConvTranspose2d(_ConvTranspose):
    _axes = 2


class ConvTranspose3d(_ConvTranspose):
    _axes = 3


class LayerNorm(Module):
    def __init__(
        self, normalized_shape: Ints, eps: float = 1e-5, elementwise_affine: bool = True, bias: bool = True
    ) -> None:
        self.normalized_shape, self.eps = ints(normalized_shape), eps
        self.weight = Parameter(ones(normalized_shape)) if elementwise_affine else None
        self.bias = Parameter(zeros(normalized_shape)) if elementwise_affine and bias else None

    def forward(self, input: Tensor) -> Tensor:
        return functional.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    def __init__(self, normalized_shape: Ints, eps: float | None = None, elementwise_affine: bool = True) -> None:
        self.normalized_shape, self.eps = ints(normalized_shape), eps
        self.weight = Parameter(ones(normalized_shape)) if elementwise_affine else None

    def forward(self, input: Tensor) -> Tensor:
        return functional.rms_norm(input, self.normalized_shape, self.weight, self.eps)


class GroupNorm(Module):
    def __init__(self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True) -> None:
        self.num_groups, self.eps = num_groups, eps
        self.weight = Parameter(ones(num_channels)) if affine else None
        self.bias = Parameter(zeros(num_channels)) if affine else None

    def forward(self, input: Tensor) -> Tensor:
        return functional.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _BatchNorm(Module):
    _ranks: tuple[int, ...]
    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(self, num_features: int, eps: float = 1e-5, momentum: float = 0.1, affine: bool = True) -> None:
        self.eps, self.momentum = eps, momentum
        self.weight = Parameter(ones(num_features)) if affine else None
        self.bias = Parameter(zeros(num_features)) if affine else None
        self.register_buffer("running_mean", zeros(num_features))
        self.register_buffer("running_var", ones(num_features))
        self.register_buffer("num_batches_tracked", zeros((), dtype=DType.int64))

    def forward(self, input: Tensor) -> Tensor:
        require(input.ndim in self._ranks, f"{type(self).__name__} cannot take the shape {input.shape}")
        statistics = self.running_mean, self.running_var
        output = functional.batch_norm(
            input, *statistics, self.weight, self.bias, self.training, self.momentum, self.eps
        )
        if self.training:
            self.num_batches_tracked += 1
        return output


class BatchNorm1d(_BatchNorm):
    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    _ranks = (5,)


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
        return quantise(input, self.state_dict(), self.decay, self.reset_on_restart, self.training)


def quantise(
    z: Tensor, buffers: dict[str, Tensor], decay: float, reset_on_restart: bool, training: bool
) -> tuple[Tensor, Tensor]:
    width = buffers["embeddings"].size(1)
    require(z.shape[-1:] == (width,) and z.numel() > 0, f"the codebook takes [..., {width}], got {z.shape}")
    require(0 <= decay <= 1, f"the codebook's decay must be in [0, 1], got {decay}")
    clock = next_clock() if training else None
    codes, vectors = _engine.quantise(z.reshape(-1, width), list(buffers.items()), decay, reset_on_restart, clock)
    return _engine.straight_through(vectors.reshape(z.shape), z), codes.reshape(z.shape[:-1])


class Dropout(Module):
    def __init__(self, p: float = 0.5) -> None:
        self.p = p

    def forward(self, input: Tensor) -> Tensor:
        return functional.dropout(input, self.p, self.training)


class ReLU(Module):
    def forward(self, input: Tensor) -> Tensor:
        return functional.relu(input)


class SiLU(Module):
    def forward(self, input: Tensor) -> Tensor:
        return functional.silu(input)


class GELU(Module):
    def __init__(self, approximate: Literal["none", "tanh"] = "none") -> None:
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return functional.gelu(input, self.approximate)
