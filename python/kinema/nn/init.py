"""First values for weights, written in place."""

import math
from typing import Any

import numpy as np

from .._absent import explaining
from .._arguments import require
from .._creation import eye
from .._exchange import from_numpy
from .._random import rand, randn
from .._scopes import no_grad
from .._tensor import Tensor

__all__ = [
    "zeros_", "ones_", "constant_", "eye_", "uniform_", "normal_", "trunc_normal_", "xavier_uniform_",
    "xavier_normal_", "kaiming_uniform_", "kaiming_normal_", "orthogonal_", "calculate_gain",
]  # fmt: skip
__getattr__ = explaining(__name__, __all__)


def _set(tensor: Tensor, values: Tensor | float) -> Tensor:
    with no_grad():
        return tensor.copy_(values)


def constant_(tensor: Tensor, val: float) -> Tensor:
    return _set(tensor, val)


def zeros_(tensor: Tensor) -> Tensor:
    return _set(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    return _set(tensor, 1)


def eye_(tensor: Tensor) -> Tensor:
    return _set(tensor, eye(*tensor.shape))


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Any = None) -> Tensor:
    with no_grad():
        return tensor.uniform_(a, b, generator=generator)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Any = None) -> Tensor:
    with no_grad():
        return tensor.normal_(mean, std, generator=generator)


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0, generator: Any = None
) -> Tensor:
    low, high = (math.erf((bound - mean) / (std * math.sqrt(2))) for bound in (a, b))
    shares = rand(tensor.shape, generator=generator, device=tensor.device).double() + 2**-25
    return _set(tensor, ((shares * (high - low) + low).erfinv() * (std * math.sqrt(2)) + mean).clamp(a, b))


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    slope = 0.01 if param is None else param
    gains = {"tanh": 5 / 3, "relu": math.sqrt(2), "leaky_relu": math.sqrt(2 / (1 + slope**2)), "selu": 0.75}
    is_linear = nonlinearity in ("linear", "sigmoid") or nonlinearity.startswith("conv")
    require(is_linear or nonlinearity in gains, f"there is no gain for {nonlinearity!r}")
    return gains.get(nonlinearity, 1.0)


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    require(tensor.ndim >= 2, f"a weight needs two axes to have fans, got the shape {tensor.shape}")
    taps = math.prod(tensor.shape[2:])
    return tensor.shape[1] * taps, tensor.shape[0] * taps


def _xavier(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / (sum(_calculate_fan_in_and_fan_out(tensor)) or 1))


def _kaiming(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    require(mode in ("fan_in", "fan_out"), f"mode is 'fan_in' or 'fan_out', got {mode!r}")
    return calculate_gain(nonlinearity, a) / math.sqrt(_calculate_fan_in_and_fan_out(tensor)[mode == "fan_out"] or 1)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    return normal_(tensor, 0, _xavier(tensor, gain), generator)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    bound = math.sqrt(3) * _xavier(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu", generator: Any = None
) -> Tensor:
    return normal_(tensor, 0, _kaiming(tensor, a, mode, nonlinearity), generator)


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu", generator: Any = None
) -> Tensor:
    bound = math.sqrt(3) * _kaiming(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def orthogonal_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    rows, columns = tensor.flatten(1).shape
    q, r = np.linalg.qr(randn(max(rows, columns), min(rows, columns), generator=generator).numpy())
    basis = from_numpy(gain * q * np.sign(r.diagonal()))
    return _set(tensor, (basis if rows >= columns else basis.T).reshape(tensor.shape))
