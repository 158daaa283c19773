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
    has_gradient: bool = True  # it has none if it writes in place
    is_loss: bool = False  # its result is float32 for 16-bit inputs
    tolerance: tuple[float, float] | None = None  # in float32, where its OpInfo gives one of its own
    reference: Callable[..., Any] | None = None  # in place of OpInfo's call


NEVER_TAKEN = ("out", "memory_format", "layout", "pin_memory", "requires_grad")


def fused_attention(query: Any, key: Any, value: Any, **options: Any) -> Any:
    """PyTorch's fused kernel, which needs four axes and dense rows. Its other path stores the scores in float32."""
    batch = torch.broadcast_shapes(query.shape[:-2], key.shape[:-2])
    heads = (x.expand(*batch, -1, -1).reshape(-1, batch[-1], *x.shape[-2:]).contiguous() for x in (query, key, value))
    return torch.nn.functional.scaled_dot_product_attention(*heads, **options).reshape(*batch, query.size(-2), -1)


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
    *layers("relu", NUMBERS, lacks=("inplace",)),
    *layers("leaky_relu gelu silu mish", FLOATS, lacks=("inplace",)),
    *methods("sum mean amax amin argmax argmin logsumexp softmax softmax.with_dtype log_softmax"),
    *methods("reshape flatten unflatten squeeze squeeze.multiple unsqueeze permute transpose movedim expand"),
    *methods("narrow select split split.list_args chunk contiguous clone index_select"),
    *methods("index_add", FLOATS),
    Op("index_copy", lambda input, *others: input.clone().index_copy_(*others), has_gradient=False),
    Op("fill", lambda input, value: input.clone().fill_(value), has_gradient=False),
    *conversions(double="float64", float="float32", bfloat16="bfloat16", half="float16"),
    *conversions(long="int64", int="int32", byte="uint8", bool="bool"),
    Op("T", lambda input: input.T),
    Op("__getitem__", operator.getitem),
    *functions("cat stack arange zeros ones full zeros_like ones_like"),
    *methods("matmul", FLOATS),
    Op("mm", kinema.matmul, FLOATS),
    Op("bmm", kinema.matmul, FLOATS),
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
    *layers("interpolate.nearest interpolate.bilinear", FLOATS, lacks=("antialias",)),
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
