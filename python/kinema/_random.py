"""The engine's draws are a pure function of a seed and a step, on any device.

Here the step counts the draws. Inside a Recipe they are those of its own step, so resuming needs no state.
"""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

from . import _engine
from ._arguments import Ints, like
from ._engine import DType

if TYPE_CHECKING:
    from ._tensor import Tensor

__all__ = [
    "Generator", "manual_seed", "initial_seed", "get_rng_state", "set_rng_state", "rand", "randn", "rand_like",
    "randn_like", "normal", "randint", "randint_like", "randperm", "bernoulli", "multinomial",
]  # fmt: skip

_lock = threading.Lock()


class Generator:
    """A stream of draws of its own, for any device."""

    def __init__(self, device: str = "cpu") -> None:
        self._seed, self._draws = 67280421310721, 0  # PyTorch's, which is unlike any that a program picks

    def get_state(self) -> tuple[int, int]:
        """The seed, and how many draws have been made with it."""
        with _lock:
            return self._seed, self._draws

    def set_state(self, state: tuple[int, int]) -> None:
        with _lock:
            self._seed, self._draws = ((int(number) + 2**63) % 2**64 - 2**63 for number in state)

    def manual_seed(self, seed: int) -> Generator:
        self.set_state((seed, 0))
        return self

    def initial_seed(self) -> int:
        return self._seed


_default = Generator().manual_seed(0)
manual_seed, initial_seed = _default.manual_seed, _default.initial_seed
get_rng_state, set_rng_state = _default.get_state, _default.set_state

# While `checkpoint` runs a function again, the generator from which its draws come again.
replaying = threading.local()


def next_clock(generator: Generator | None = None) -> tuple[int, ...]:
    if generator is None and _engine.is_in_step():
        return ()
    generator = generator or getattr(replaying, "generator", None) or _default
    with _lock:
        generator._draws += 1
        return generator._seed, generator._draws - 1


def _finished(values: Tensor, dtype: DType | None, requires_grad: bool = False) -> Tensor:
    values = values if dtype is None else values.to(dtype)
    return values.requires_grad_() if requires_grad else values


def rand(
    *sizes: Ints,
    size: Ints = (),
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """In [0, 1)."""
    values = _engine.uniform(next_clock(generator), device or "cpu", sizes or size)
    if dtype in (DType.bfloat16, DType.float16):  # rounding must not reach 1
        levels = 256 if dtype == DType.bfloat16 else 2048
        values = (values * levels).floor() / levels
    return _finished(values, dtype, requires_grad)


def randn(
    *sizes: Ints,
    size: Ints = (),
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    return _finished(_engine.normal(next_clock(generator), device or "cpu", sizes or size), dtype, requires_grad)


def rand_like(input: Tensor, **options: Any) -> Tensor:
    return rand(input.shape, **like(input, options))


def randn_like(input: Tensor, **options: Any) -> Tensor:
    return randn(input.shape, **like(input, options))


def normal(mean: Any = 0.0, std: Any = 1.0, size: Ints | None = None, **options: Any) -> Tensor:
    noise = randn_like(mean + std, **options) if size is None else randn(size, **options)
    return (noise * std + mean).detach()  # type: ignore[no-any-return]


def randint(
    *arguments: Any,
    low: int = 0,
    high: int | None = None,
    size: Ints | None = None,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: str | None = None,
) -> Tensor:
    """randint(low=0, high, size), in [low, high)."""
    given = [*arguments, *([] if high is None else [high]), *([] if size is None else [size])]
    if len(given) not in (2, 3):
        raise TypeError("randint takes low, which may be left out, high and size")
    low, end, shape = [low, *given][-3:]
    return _finished(_engine.integers(next_clock(generator), device or "cpu", shape, low, end), dtype)


def randint_like(input: Tensor, *bounds: int, **options: Any) -> Tensor:
    return randint(*bounds, size=input.shape, **like(input, options))


def randperm(
    n: int, *, generator: Generator | None = None, dtype: DType | None = None, device: str | None = None
) -> Tensor:
    return _engine.permutation(next_clock(generator), device or "cpu", n).to(dtype)


def bernoulli(input: Tensor, p: float | Tensor | None = None, *, generator: Generator | None = None) -> Tensor:
    return (rand(input.shape, generator=generator, device=input.device) < (input if p is None else p)).to(input.dtype)


def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    return _engine.classes(next_clock(generator), input.device, input, num_samples, replacement)
