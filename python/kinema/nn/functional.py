"""The ops of layers, with the arguments of torch.nn.functional."""

from .. import _engine
from .._absent import explaining
from .._arguments import Ints, require
from .._creation import zeros_like
from .._indexing import as_int64
from .._pointwise import sigmoid, tanh
from .._random import next_clock
from .._reductions import log_softmax, softmax
from .._tensor import Tensor
from ._activations import (
    celu,
    elu,
    gelu,
    glu,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    logsigmoid,
    mish,
    prelu,
    relu,
    relu6,
    selu,
    silu,
    softplus,
    softsign,
    stored,
)
from ._attention import scaled_dot_product_attention
from ._convolution import adaptive_pooling, average_pooling, convolution, max_pooling, transposed_convolution
from ._losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    kl_div,
    l1_loss,
    mse_loss,
    nll_loss,
    smooth_l1_loss,
)
from ._resampling import affine_grid, fold, grid_sample, interpolate, pad, pixel_shuffle, pixel_unshuffle, unfold

__all__ = [
    "relu", "relu6", "leaky_relu", "prelu", "elu", "selu", "celu", "gelu", "silu", "mish", "glu", "softplus",
    "softsign", "logsigmoid", "hardtanh", "hardsigmoid", "hardswish", "softmax", "log_softmax", "sigmoid", "tanh",
    "dropout", "dropout1d", "dropout2d", "dropout3d", "linear", "embedding", "one_hot", "gumbel_softmax", "conv1d",
    "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "max_pool1d", "max_pool2d",
    "max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d", "adaptive_avg_pool1d", "adaptive_avg_pool2d",
    "adaptive_avg_pool3d", "adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d", "pad", "fold", "unfold",
    "interpolate", "grid_sample", "affine_grid", "pixel_shuffle", "pixel_unshuffle", "scaled_dot_product_attention",
    "layer_norm", "rms_norm", "group_norm", "batch_norm", "instance_norm", "normalize", "cosine_similarity",
    "pairwise_distance", "mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "binary_cross_entropy",
    "binary_cross_entropy_with_logits", "kl_div", "nll_loss", "cross_entropy",
]  # fmt: skip
__getattr__ = explaining(__name__, __all__)

_AXES = 1, 2, 3
conv1d, conv2d, conv3d = map(convolution, _AXES)
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(transposed_convolution, _AXES)
max_pool1d, max_pool2d, max_pool3d = map(max_pooling, _AXES)
avg_pool1d, avg_pool2d, avg_pool3d = map(average_pooling, _AXES)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = (
    adaptive_pooling(_engine.adaptive_avg_pool, n) for n in _AXES
)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = (
    adaptive_pooling(_engine.adaptive_max_pool, n) for n in _AXES
)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    if not 0 <= p <= 1:
        require(False, f"dropout: p must be in [0, 1], got {p}")
    if not training or p == 0:
        return input
    return stored(input, input * 0 if p == 1 else _engine.dropout(input, p, next_clock()), inplace)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Of whole channels of [batch, channels, ...]."""
    if not training:
        return input
    return stored(input, input * dropout(input.new_ones(*input.shape[:2], *[1] * (input.ndim - 2)), p), inplace)


dropout1d = dropout3d = dropout2d


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.ndim == 1:
        return linear(input, weight.unsqueeze(0), bias).squeeze(-1)
    return _engine.linear(input, weight, None if bias is None else _engine.expand(bias, weight.shape[0]))


def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    require(weight.ndim == 2, "embedding: expected a weight [rows, width]")
    rows = _engine.index_select(weight, 0, as_int64(input))
    if padding_idx is None:
        return rows
    require(-len(weight) <= padding_idx < len(weight), f"embedding: there is no row {padding_idx} in {weight.shape}")
    return _engine.where((input == padding_idx % len(weight)).unsqueeze(-1), rows.detach(), rows)


def layer_norm(
    input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    return _engine.layer_norm(input, normalized_shape, weight, bias, eps, True)


def rms_norm(input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    return _engine.layer_norm(input, normalized_shape, weight, None, 2**-23 if eps is None else eps, False)


def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    return _engine.group_norm(input, weight, bias, num_groups, eps)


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
    has_statistics = running_mean is not None and running_var is not None
    require(training or has_statistics, "batch_norm: evaluation needs running statistics")
    output, *moved = _engine.batch_norm(input, weight, bias, running_mean, running_var, bool(training), momentum, eps)
    for running, value in zip((running_mean, running_var), moved, strict=True):
        if running is not None and value is not None and not _engine.is_recomputing():
            running.copy_(value)
    return output


def instance_norm(
    input: Tensor, *, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    return group_norm(input, input.size(1), weight, bias, eps)


def normalize(input: Tensor, p: float = 2.0, dim: Ints = 1, eps: float = 1e-12) -> Tensor:
    return _engine.normalize(input, p, dim, eps)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    return _engine.cosine_similarity(x1, x2, dim, eps)


def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    return (x1 - x2 + eps).norm(p, -1, keepdim)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    return _engine.one_hot(as_int64(tensor), num_classes)


def gumbel_softmax(logits: Tensor, tau: float = 1.0, hard: bool = False, *, dim: int = -1) -> Tensor:
    soft = ((logits - logits.new_empty(logits.shape).exponential_().log()) / tau).softmax(dim)
    return _engine.straight_through(zeros_like(soft).scatter(dim, soft.argmax(dim, True), 1.0), soft) if hard else soft
