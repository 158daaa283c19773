"""A trainer's settings and command line."""

import os
import sys
from collections.abc import Mapping, Sequence


def overrides(settings: Mapping[str, object] | None) -> list[str]:
    """Each as table.key=value."""

    def quoted(text: str) -> str:
        return f"'{text}'" if '"' in text else f'"{text}"'

    def spelt(value: object) -> str:
        if isinstance(value, list | tuple):
            return f"[{','.join(quoted(item) if isinstance(item, str) else spelt(item) for item in value)}]"
        return str(value).lower() if isinstance(value, bool) else str(value)

    return [f"{key}={spelt(value)}" for key, value in (settings or {}).items()]


def command_line(words: Sequence[object] | None) -> tuple[list[str], list[str]]:
    """What starts this script again, as another rank, and the trainer's own words."""
    for stream in sys.stdout, sys.stderr:
        stream.flush()
    own = sys.argv[1:] if words is None else [os.fspath(w) if isinstance(w, os.PathLike) else str(w) for w in words]
    return [sys.executable, *sys.orig_argv[1:]], own
