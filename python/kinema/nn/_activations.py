from collections.abc import Callable
from typing import Literal

from .. import _engine
from .._arguments import require
from .._in_place import update
from .._tensor import Tensor

__all__ = [
    "relu", "relu6", "leaky_relu", "prelu", "elu", "selu", "celu", "gelu", "silu", "mish", "glu", "softplus",
    "softsign", "logsigmoid", "hardtanh", "hardsigmoid", "hardswish",
]  # fmt: skip


def stored(input: Tensor, result: Tensor, inplace: bool) -> Tensor:
    return update(input, result) if inplace else result


def _plain(op: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    def activation(input: Tensor, inplace: bool = False) -> Tensor:
        return update(input, op(input)) if inplace else op(input)

    return activation


relu, silu, mish = map(_plain, (_engine.relu, _engine.silu, _engine.mish))
hardsigmoid, hardswish = map(_plain, (_engine.hardsigmoid, _engine.hardswish))
relu6 = _plain(lambda x: _engine.hardtanh(x, 0, 6))
selu = _plain(lambda x: _engine.elu(x, 1.6732632423543772, 1.0507009873554805, 1))


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return stored(input, _engine.leaky_relu(input, negative_slope), inplace)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    return _engine.prelu(input, weight)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return stored(input, _engine.elu(input, alpha, 1, 1), inplace)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return stored(input, _engine.elu(input, alpha, 1, 1 / alpha), inplace)


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    return stored(input, _engine.hardtanh(input, min_val, max_val), inplace)


def gelu(input: Tensor, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    if approximate == "tanh":
        return _engine.gelu_tanh(input)
    require(approximate == "none", f"gelu: approximate is 'none' or 'tanh', got {approximate!r}")
    return _engine.gelu(input)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    return _engine.glu(input, dim)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    return _engine.softplus(input, beta, threshold)


def softsign(input: Tensor) -> Tensor:
    return input / (input.abs() + 1)


def logsigmoid(input: Tensor) -> Tensor:
    return _engine.softplus(input, -1, 40)
