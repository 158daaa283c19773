"""The ops that Kinema shares with PyTorch, under OpInfo's names, and what is deliberately left out."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import kinema
import torch
from kinema import Tensor
from kinema.nn import functional as F

FUSED = ("float32", "bfloat16", "float16")
FLOATS = ("float64", *FUSED)
NUMBERS = (*FLOATS, "int64", "int32", "uint8")
ALL = (*NUMBERS, "bool")


@dataclass(frozen=True)
class Op:
    name: str
    function: Callable[..., Any]
    dtypes: tuple[str, ...] = ALL
    lacks: tuple[str, ...] = ()  # arguments of PyTorch's, besides those that no op takes
    is_loss: bool = False  # its result is float32 for 16-bit inputs
    tolerance: tuple[float, float] | None = None  # in float32, where its OpInfo gives one of its own
    reference: Callable[..., Any] | None = None  # in place of OpInfo's call


NEVER_TAKEN = ("out", "memory_format", "layout", "pin_memory", "requires_grad")


def fused_attention(query: Any, key: Any, value: Any, **options: Any) -> Any:
    """PyTorch's fused kernel, which needs four axes and dense rows. Its other path stores the scores in float32."""
    batch = torch.broadcast_shapes(query.shape[:-2], key.shape[:-2])
    heads = (x.expand(*batch, -1, -1).reshape(-1, batch[-1], *x.shape[-2:]).contiguous() for x in (query, key, value))
    return torch.nn.functional.scaled_dot_product_attention(*heads, **options).reshape(*batch, query.size(-2), -1)


def stable_sort(input: Any, dim: int = -1, descending: bool = False, stable: bool = True) -> Any:
    """Otherwise PyTorch leaves the order of ties open."""
    return torch.sort(input, dim=dim, descending=descending, stable=True)


def stable_topk(input: Any, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    return tuple(x.narrow(dim, 0, k) if x.ndim else x for x in stable_sort(input, dim, largest))


def methods(names: str, dtypes: tuple[str, ...] = ALL, lacks: tuple[str, ...] = ()) -> list[Op]:
    return [Op(name, getattr(Tensor, name.split(".")[0]), dtypes, lacks) for name in names.split()]


def functions(names: str, dtypes: tuple[str, ...] = ALL) -> list[Op]:
    return [Op(name, getattr(kinema, name), dtypes) for name in names.split()]


def conversions(**dtypes: str) -> list[Op]:
    return [Op(name, partial(Tensor.to, dtype=kinema.DType[dtype])) for name, dtype in dtypes.items()]


def layers(names: str, dtypes: tuple[str, ...], lacks: tuple[str, ...] = (), is_loss: bool = False) -> list[Op]:
    return [
        Op(f"nn.functional.{name}", getattr(F, name.split(".")[0]), dtypes, lacks, is_loss=is_loss)
        for name in names.split()
    ]


OPS = [
    *methods("add sub mul div.no_rounding_mode neg pow __radd__ __rsub__ __rmul__ __rpow__"),
    Op("__rdiv__", Tensor.__rtruediv__),
    *methods("eq ne lt le gt ge isfinite maximum minimum clamp masked_fill lerp"),
    Op("where", lambda input, condition, other: kinema.where(condition, input, other)),
    *methods("abs floor exp log sqrt sin cos tanh sigmoid"),
    *layers("relu", NUMBERS),
    *layers("leaky_relu gelu silu mish", FLOATS),
    *methods("sum mean amax amin argmax argmin logsumexp softmax softmax.with_dtype log_softmax"),
    *methods("reshape flatten unflatten squeeze squeeze.multiple unsqueeze permute transpose movedim expand"),
    *methods("narrow select split split.list_args chunk contiguous clone index_select"),
    *methods(
        "index_add index_copy index_fill gather scatter scatter_add take_along_dim masked_select nonzero",
        lacks=("reduce",),
    ),
    Op("fill", lambda input, value: input.clone().fill_(value)),
    Op("zero_", lambda input: input.clone().zero_()),
    *methods("div.floor_rounding div.trunc_rounding true_divide floor_divide remainder fmod __rmod__", NUMBERS),
    *methods("sign reciprocal square rsqrt exp2 expm1 log2 log10 log1p logit erf erfinv tan asin acos atan sinh cosh"),
    *methods(
        "asinh acosh atanh sinc deg2rad rad2deg ceil trunc round frac atan2 hypot logaddexp xlogy addcmul addcdiv"
    ),
    *methods("isnan isinf isclose nan_to_num clamp_min clamp_max logical_not logical_and logical_or logical_xor"),
    *methods("bitwise_not bitwise_and bitwise_or bitwise_xor"),
    *methods("max.binary max.reduction_no_dim max.reduction_with_dim min.binary min.reduction_no_dim"),
    *methods("min.reduction_with_dim prod any all count_nonzero var std var.unbiased std.unbiased median"),
    *methods("cumsum cumprod diff"),
    Op("sort", kinema.sort, reference=stable_sort),
    Op("argsort", kinema.argsort, reference=lambda *args, **options: stable_sort(*args, **options).indices),
    Op("topk", kinema.topk, reference=stable_topk),
    *functions("var_mean std_mean", FLOATS),
    *methods(
        "view view_as reshape_as expand_as broadcast_to ravel t unbind diagonal unfold flip roll rot90 repeat tile"
    ),
    *methods("repeat_interleave tril triu diag diag_embed trace outer cross new_zeros new_ones new_full"),
    *methods("nansum take index_put masked_scatter argwhere"),
    *functions("tensordot", FLOATS),
    *functions("hstack vstack broadcast_tensors eye full_like"),
    Op("meshgrid.variadic_tensors", kinema.meshgrid),
    Op("mT", lambda input: input.mT),
    Op("einsum", lambda tensors, equation: kinema.einsum(equation, tensors)),
    *methods("mv dot addmm baddbmm", FLOATS),
    Op("cdist", lambda a, b, p, mode: kinema.cdist(a, b, p), FLOATS),
    *(Op(f"linalg.{name}", getattr(kinema.linalg, name), FLOATS) for name in ("vector_norm", "cross", "inv", "det")),
    *layers("relu6 elu selu celu prelu glu softplus softsign logsigmoid hardtanh hardsigmoid hardswish", FLOATS),
    *layers("avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d", FLOATS),
    *layers("pad.constant pad.reflect pad.replicate pad.circular unfold one_hot", ALL),
    *layers(
        "interpolate.nearest-exact interpolate.linear interpolate.trilinear interpolate.bicubic",
        FLOATS,
    ),
    *layers("interpolate.area grid_sample normalize cosine_similarity pairwise_distance", FLOATS),
    *layers("l1_loss smooth_l1_loss huber_loss kl_div nll_loss", FLOATS, is_loss=True),
    *layers("binary_cross_entropy binary_cross_entropy_with_logits", FLOATS, is_loss=True),
    *conversions(double="float64", float="float32", bfloat16="bfloat16", half="float16"),
    *conversions(long="int64", int="int32", byte="uint8", bool="bool"),
    Op("T", lambda input: input.T),
    Op("__getitem__", operator.getitem),
    *functions("cat stack arange zeros ones full zeros_like ones_like"),
    *methods("matmul mm bmm", FLOATS),
    *layers("linear", FLOATS),
    Op(
        "nn.functional.embedding",
        lambda weight, input, padding_idx=None: F.embedding(input, weight, padding_idx),
        FLOATS,
        lacks=("max_norm", "scale_grad_by_freq", "sparse"),
    ),
    Op("nn.functional.conv3d", F.conv3d, FUSED, tolerance=(5e-6, 5e-5)),  # the tightest of several
    *layers("conv1d conv2d conv_transpose1d conv_transpose2d conv_transpose3d", FUSED),
    *layers("max_pool1d max_pool2d max_pool3d", FUSED),
    *layers("interpolate.nearest interpolate.bilinear", FLOATS),
    *layers("pixel_shuffle pixel_unshuffle", ALL),
    Op(
        "nn.functional.scaled_dot_product_attention",
        F.scaled_dot_product_attention,
        FUSED,
        tolerance=(5e-6, 5e-5),
        reference=fused_attention,
    ),
    *layers("layer_norm rms_norm group_norm batch_norm dropout", FUSED),
    *layers("mse_loss cross_entropy", FLOATS, is_loss=True),
]
