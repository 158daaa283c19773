"""Kinema's engine in Python. Names and meanings are PyTorch's; docs/python.md lists what differs."""

from math import e, inf, nan, pi

from . import (
    _creation,
    _engine,
    _indexing,
    _pointwise,
    _products,
    _random,
    _reductions,
    _shapes,
    amp,
    autograd,
    compiler,
    cuda,
    data,
    fx,
    geometry,
    jit,
    linalg,
    metrics,
    models,
    nn,
    optim,
    utils,
)
from . import _einops as _einops
from ._absent import explaining
from ._arguments import require as _assert  # noqa: F401
from ._compile import compile
from ._creation import *
from ._engine import (
    DType,
    Error,
    InputError,
    OutOfMemoryError,
    cuda_device_count,
    get_num_threads,
    is_grad_enabled,
    set_num_threads,
    synchronize,
)  # fmt: skip
from ._exchange import as_tensor, from_dlpack, from_numpy, tensor
from ._files import load, load_weights, save
from ._indexing import *
from ._pointwise import *
from ._pointwise import where
from ._products import *
from ._products import cdist, einsum, tensordot
from ._random import *
from ._recipe import Recipe, run_trainer
from ._reductions import *
from ._reductions import bucketize, searchsorted, std_mean, var_mean
from ._scopes import autocast, enable_grad, inference_mode, is_autocast_enabled, no_grad, precision, set_grad_enabled
from ._shapes import *
from ._shapes import broadcast_shapes, broadcast_tensors, cat, hstack, meshgrid, stack, vstack
from ._tensor import BoolTensor, FloatTensor, IntTensor, LongTensor, Size, Tensor, is_tensor
from ._types import device, finfo, get_default_dtype, iinfo

__version__: str = _engine.version

float32, bfloat16, float16, float64 = DType.float32, DType.bfloat16, DType.float16, DType.float64
int64, int32, uint8, bool = DType.int64, DType.int32, DType.uint8, DType.bool
float, half, double, long, int = float32, float16, float64, int64, int32
contiguous_format, channels_last, preserve_format = "contiguous", "channels_last", "preserve"
dtype, concat, concatenate, newaxis = DType, cat, cat, None
numel, is_floating_point = Tensor.nelement, Tensor.is_floating_point

__all__ = [
    "amp", "autograd", "cuda", "fx", "jit", "linalg", "models", "nn", "optim", "utils", "data", "geometry", "metrics",
    "Recipe", "run_trainer", "compiler", "tensordot", "newaxis", "FloatTensor", "LongTensor", "IntTensor", "BoolTensor",
    "DType", "dtype", "device", "Size", "Error", "InputError", "OutOfMemoryError", "Tensor", "e", "inf", "nan", "pi",
    "float32", "bfloat16", "float16", "float64", "int64", "int32", "uint8", "bool", "float", "half", "double", "long",
    "int", "finfo", "iinfo", "get_default_dtype", "contiguous_format", "channels_last", "preserve_format",
    "tensor", "as_tensor", "from_numpy", "from_dlpack", "is_tensor", "is_floating_point", "numel", "load",
    "load_weights", "save", "no_grad", "enable_grad", "set_grad_enabled", "inference_mode", "is_grad_enabled",
    "precision", "autocast", "is_autocast_enabled", "compile", "cuda_device_count", "synchronize", "get_num_threads",
    "set_num_threads", "where", "cat", "concat", "concatenate", "stack", "hstack", "vstack", "meshgrid",
    "broadcast_shapes", "broadcast_tensors", "einsum", "cdist", "var_mean", "std_mean", "searchsorted", "bucketize",
]  # fmt: skip
__all__ += _creation.__all__
__all__ += _indexing.__all__
__all__ += _pointwise.__all__
__all__ += _products.__all__
__all__ += _random.__all__
__all__ += _reductions.__all__
__all__ += _shapes.__all__
__getattr__ = explaining(__name__, __all__)
