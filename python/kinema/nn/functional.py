"""The ops of layers, with the arguments of torch.nn.functional."""

import math
from typing import Literal

from .. import _engine
from .._arguments import Ints, ints, require
from .._creation import arange, full
from .._engine import DType
from .._indexing import as_int64
from .._random import next_clock
from .._tensor import Tensor, where, widened
from ._attention import scaled_dot_product_attention
from ._convolution import Convolution, MaxPool, TransposedConvolution
from ._resampling import interpolate, pixel_shuffle, pixel_unshuffle

__all__ = [
    "relu", "leaky_relu", "gelu", "silu", "mish", "softmax", "log_softmax", "dropout", "linear", "embedding",
    "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d",
    "max_pool1d", "max_pool2d", "max_pool3d", "interpolate", "pixel_shuffle", "pixel_unshuffle",
    "scaled_dot_product_attention", "layer_norm", "rms_norm", "group_norm", "batch_norm", "mse_loss", "cross_entropy",
]  # fmt: skip

_Reduction = Literal["mean", "sum", "none"]

conv1d, conv2d, conv3d = map(Convolution, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(TransposedConvolution, (1, 2, 3))
max_pool1d, max_pool2d, max_pool3d = map(MaxPool, (1, 2, 3))
softmax, log_softmax = Tensor.softmax, Tensor.log_softmax


def relu(input: Tensor) -> Tensor:
    return _engine.relu(input)


def leaky_relu(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    return _engine.leaky_relu(input, negative_slope)


def gelu(input: Tensor, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    require(approximate in ("none", "tanh"), f"gelu: approximate is 'none' or 'tanh', got {approximate!r}")
    return _engine.gelu_tanh(input) if approximate == "tanh" else _engine.gelu(input)


def silu(input: Tensor) -> Tensor:
    return _engine.silu(input)


def mish(input: Tensor) -> Tensor:
    return _engine.mish(input)


def dropout(input: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    require(0 <= p <= 1, f"dropout: p must be in [0, 1], got {p}")
    if not training or p == 0:
        return input
    return input * 0 if p == 1 else _engine.dropout(input, p, next_clock())


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.ndim == 1:
        return linear(input, weight.unsqueeze(0), bias).squeeze(-1)
    return _engine.linear(input, weight, None if bias is None else bias.expand(weight.shape[:1]))


def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    require(weight.ndim == 2, f"embedding: expected a weight [rows, width], got {weight.shape}")
    rows = _engine.index_select(weight, 0, as_int64(input))
    if padding_idx is None:
        return rows
    require(-len(weight) <= padding_idx < len(weight), f"embedding: there is no row {padding_idx} in {weight.shape}")
    return where((input == padding_idx % len(weight)).unsqueeze(-1), rows.detach(), rows)


def _affine(x: Tensor, shape: tuple[int, ...], weight: Tensor | None, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    """The gain and the bias of a norm, flat, with the neutral ones for those that are left out."""

    def flat(given: Tensor | None, neutral: float) -> Tensor:
        if given is None:
            return full(math.prod(shape), neutral, device=x.device)
        require(given.shape == shape, f"a norm of {x.shape} needs a weight and a bias of {shape}, got {given.shape}")
        return given.flatten()

    return flat(weight, 1.0), flat(bias, 0.0)


def _row_norm(x: Tensor, shape: Ints, weight: Tensor | None, bias: Tensor | None, eps: float, centres: bool) -> Tensor:
    row = tuple(ints(shape))
    require(len(row) > 0 and x.shape[-len(row) :] == row, f"normalized_shape {row} is not the end of {x.shape}")
    return _engine.layer_norm(x.flatten(-len(row)), *_affine(x, row, weight, bias), eps, centres).reshape(x.shape)


def layer_norm(
    input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    return _row_norm(input, normalized_shape, weight, bias, eps, centres=True)


def rms_norm(input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    return _row_norm(input, normalized_shape, weight, None, 2**-23 if eps is None else eps, centres=False)


def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    return _engine.group_norm(input, *_affine(input, input.shape[1:2], weight, bias), num_groups, eps)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """In training it uses the batch's statistics, and moves the running ones toward them."""
    if input.numel() == 0:
        return input.clone()
    channels = input.shape[1:2]
    affine = _affine(input, channels, weight, bias)
    if not training:
        require(running_mean is not None and running_var is not None, "batch_norm: evaluation needs running statistics")
        return _engine.batch_norm(input, *affine, running_mean, running_var, eps)[0]
    _affine(input, channels, running_mean, running_var)
    output, mean, variance = _engine.batch_norm(input, *affine, None, None, eps)
    count = input.numel() // channels[0]
    for running, seen in (running_mean, mean), (running_var, variance * (count / (count - 1))):
        if running is not None:
            running.copy_(running.lerp(seen, momentum))
    return output


def _reduced(losses: Tensor, reduction: _Reduction, total_weight: Tensor | None = None) -> Tensor:
    require(reduction in ("mean", "sum", "none"), f"reduction is 'mean', 'sum' or 'none', got {reduction!r}")
    if reduction == "mean":
        return losses.mean() if total_weight is None else losses.sum() / total_weight
    return losses.sum() if reduction == "sum" else losses


def mse_loss(input: Tensor, target: Tensor, *, reduction: _Reduction = "mean") -> Tensor:
    """In at least float32. The shapes must be equal."""
    require(input.shape == target.shape, f"mse_loss: the shapes {input.shape} and {target.shape} differ")
    if reduction == "mean":
        return _engine.mse_loss(input, target)
    difference = widened(input) - target
    return _reduced(difference * difference, reduction)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: _Reduction = "mean",
) -> Tensor:
    """For logits [classes] or [batch, classes, ...], in at least float32.

    The unweighted mean over class numbers is one kernel, which stores no probabilities.
    """
    require(input.ndim > 0, "cross_entropy: the logits have no axis of classes")
    axis = min(input.ndim - 1, 1)
    logits, classes = input.movedim(axis, -1), input.size(axis)
    require(
        weight is None or weight.shape == (classes,), f"cross_entropy: expected a weight for each of {classes} classes"
    )
    if target.dtype not in (DType.int64, DType.int32):
        require(target.shape == input.shape, f"cross_entropy: probabilities {target.shape} do not fit {input.shape}")
        terms = widened(logits).log_softmax(-1) * target.movedim(axis, -1)
        return _reduced(-(terms if weight is None else terms * weight).sum(-1), reduction)

    require(target.shape == logits.shape[:-1], f"cross_entropy: the targets {target.shape} do not fit {input.shape}")
    counted = target != ignore_index
    strays = counted & ((target < 0) | (target >= classes))
    require(not strays.sum(), f"cross_entropy: a target is neither in [0, {classes}) nor {ignore_index}")
    count = int(counted.sum())
    if reduction == "mean" and weight is None and count > 0 and input.dtype != DType.float64:
        kept = ... if count == target.numel() else counted
        return _engine.cross_entropy(logits[kept], as_int64(target)[kept])
    chosen = target.unsqueeze(-1) == arange(classes, device=input.device)
    shares = counted if weight is None else widened(weight)[where(counted, target, 0)] * counted
    losses = -where(chosen, widened(logits).log_softmax(-1), 0).sum(-1)
    return _reduced(where(counted, losses * shares, 0), reduction, shares.sum())
