"""Settings that hold for the calling thread until the end of a `with` block. Each also works as a decorator."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Literal

from . import _engine


@contextmanager
def no_grad() -> Iterator[None]:
    """Ops are not recorded."""
    with closing(_engine.NoGrad()):
        yield


@contextmanager
def precision(name: Literal["fp32", "tf32_conv", "tf32", "bf16", "fp16"]) -> Iterator[None]:
    """The type in which products, convolutions and attention take their inputs. Backward follows its forward."""
    if name.startswith("fp8"):
        raise ValueError("FP8 products are made by the step compiler, which Python does not run: use bf16")
    with closing(_engine.PrecisionScope(name)):
        yield
