"""Model files mark their code for TorchScript. There is none here, so the marks change nothing."""

from typing import Any, Final

from ._absent import explaining

__all__ = ["Final", "script", "ignore", "unused", "export", "is_scripting", "is_tracing"]
__getattr__ = explaining(__name__, __all__)


def script(obj: Any = None, **options: Any) -> Any:
    return obj if callable(obj) else script


ignore = unused = export = script


def is_scripting() -> bool:
    return False


is_tracing = is_scripting
