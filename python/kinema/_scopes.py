"""Settings that hold for the calling thread until the end of a `with` block. Each also works as a decorator."""

import functools
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any, Literal, TypeVar, cast, overload

from . import _engine
from ._engine import DType

Function = TypeVar("Function", bound=Callable[..., Any])


class set_grad_enabled:
    """Whether ops are recorded. Without `with`, it holds from now on."""

    def __init__(self, mode: bool) -> None:
        self._mode, self._before = mode, _engine.is_grad_enabled()
        _engine.set_grad_enabled(mode)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _engine.set_grad_enabled(self._before)

    def __call__(self, function: Function) -> Function:
        self.__exit__()
        return _recording(self._mode)(function)


class _recording:
    def __init__(self, mode: bool) -> None:
        self._mode = mode
        self._before: list[bool] = []

    def __enter__(self) -> None:
        self._before.append(_engine.is_grad_enabled())
        _engine.set_grad_enabled(self._mode)

    def __exit__(self, *_: object) -> None:
        _engine.set_grad_enabled(self._before.pop())

    def __call__(self, function: Function) -> Function:
        @functools.wraps(function)
        def scoped(*args: Any, **kwargs: Any) -> Any:
            with _recording(self._mode):
                return function(*args, **kwargs)

        return cast(Function, scoped)


@overload
def no_grad() -> _recording: ...
@overload
def no_grad(function: Function) -> Function: ...
def no_grad(function: Any = None) -> Any:
    """Ops are not recorded."""
    return _recording(False) if function is None else _recording(False)(function)


def enable_grad() -> _recording:
    return _recording(True)


def inference_mode(mode: bool = True) -> _recording:
    return _recording(not mode)


@contextmanager
def precision(name: Literal["fp32", "tf32_conv", "tf32", "bf16", "fp16"]) -> Iterator[None]:
    """The type in which products, convolutions and attention take their inputs. Backward follows its forward."""
    if name.startswith("fp8"):
        raise ValueError("FP8 is for a Recipe, as train.precision. Here use bf16")
    with closing(_engine.PrecisionScope(name)):
        yield


def autocast(device_type: str = "cuda", dtype: DType | None = None, enabled: bool = True) -> Any:
    """`precision`, for every device. The type is bfloat16 unless it is given."""
    if not enabled or dtype == DType.float32:
        return precision("fp32")
    return precision("fp16" if dtype == DType.float16 else "bf16")


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    return _engine.current_precision() in ("bf16", "fp16", "fp8", "fp8_all")
