"""Kinema's engine in Python. Names and meanings are PyTorch's; docs/python.md lists what differs."""

from . import _engine, autograd, models, nn, optim
from ._creation import arange, empty, full, ones, ones_like, zeros, zeros_like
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
)
from ._exchange import from_dlpack, tensor
from ._files import load, save
from ._random import get_rng_state, manual_seed, rand, randn, set_rng_state
from ._scopes import no_grad, precision
from ._tensor import Tensor, cat, stack, where

__version__: str = _engine.version

float32, bfloat16, float16, float64 = DType.float32, DType.bfloat16, DType.float16, DType.float64
int64, int32, uint8, bool = DType.int64, DType.int32, DType.uint8, DType.bool

# kinema.exp(x) is x.exp().
add, sub, mul, div, neg, pow = Tensor.add, Tensor.sub, Tensor.mul, Tensor.div, Tensor.neg, Tensor.pow
eq, ne, lt, le, gt, ge = Tensor.eq, Tensor.ne, Tensor.lt, Tensor.le, Tensor.gt, Tensor.ge
maximum, minimum, clamp, lerp = Tensor.maximum, Tensor.minimum, Tensor.clamp, Tensor.lerp
abs, floor, exp, log, sqrt = Tensor.abs, Tensor.floor, Tensor.exp, Tensor.log, Tensor.sqrt
sin, cos, tanh, sigmoid, isfinite = Tensor.sin, Tensor.cos, Tensor.tanh, Tensor.sigmoid, Tensor.isfinite
sum, mean, amax, amin, argmax, argmin = Tensor.sum, Tensor.mean, Tensor.amax, Tensor.amin, Tensor.argmax, Tensor.argmin
logsumexp, softmax, log_softmax = Tensor.logsumexp, Tensor.softmax, Tensor.log_softmax
matmul, index_select = Tensor.matmul, Tensor.index_select

__all__ = [
    "DType", "Error", "InputError", "OutOfMemoryError", "Tensor", "autograd", "models", "nn", "optim",
    "float32", "bfloat16", "float16", "float64", "int64", "int32", "uint8", "bool",
    "tensor", "from_dlpack", "empty", "zeros", "ones", "full", "zeros_like", "ones_like", "arange", "load", "save",
    "rand", "randn", "manual_seed", "get_rng_state", "set_rng_state",
    "no_grad", "is_grad_enabled", "precision", "cuda_device_count", "synchronize", "get_num_threads", "set_num_threads",
    "add", "sub", "mul", "div", "neg", "pow", "eq", "ne", "lt", "le", "gt", "ge", "maximum", "minimum", "clamp", "lerp",
    "where", "abs", "floor", "exp", "log", "sqrt", "sin", "cos", "tanh", "sigmoid", "isfinite",
    "sum", "mean", "amax", "amin", "argmax", "argmin", "logsumexp", "softmax", "log_softmax",
    "matmul", "index_select", "cat", "stack",
]  # fmt: skip
