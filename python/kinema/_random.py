"""The engine's draws are a pure function of a seed and a step, on any device. Here the step counts the draws."""

import threading

from . import _engine
from ._arguments import Ints, spread
from ._tensor import Tensor

_lock = threading.Lock()
_seed, _draws = 0, 0


def get_rng_state() -> tuple[int, int]:
    """The seed, and how many draws have been made with it."""
    with _lock:
        return _seed, _draws


def set_rng_state(state: tuple[int, int]) -> None:
    global _seed, _draws
    with _lock:
        _seed, _draws = ((int(number) + 2**63) % 2**64 - 2**63 for number in state)


def manual_seed(seed: int) -> None:
    set_rng_state((seed, 0))


def next_clock() -> tuple[int, int]:
    global _draws
    with _lock:
        _draws += 1
        return _seed, _draws - 1


def rand(*size: Ints, device: str = "cpu", requires_grad: bool = False) -> Tensor:
    """float32 in [0, 1)."""
    return _engine.uniform(spread(size), device, next_clock()).requires_grad_(requires_grad)


def randn(*size: Ints, device: str = "cpu", requires_grad: bool = False) -> Tensor:
    return _engine.normal(spread(size), device, next_clock()).requires_grad_(requires_grad)
