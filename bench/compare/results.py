"""Measurements, each from a process of its own, and the file that keeps them."""

import contextlib
import json
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

VERSION = 2
Figures = dict[str, Any]


class Failure(Exception):
    """A process gave no result. The message says why, in a few words."""


def output_of(command: Sequence[object], limit: float, log: Path, environment: Mapping[str, str] | None = None) -> str:
    """The standard output of a command that may take `limit` seconds. All that it prints is added to `log`."""
    words = [str(word) for word in command]
    try:
        process = subprocess.Popen(
            words,
            env={**os.environ, **(environment or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,  # so that its compilers can be stopped with it
        )
    except OSError as error:
        raise Failure(f"cannot start {words[0]}: {error.strerror}") from error
    out = errors = ""
    try:
        with contextlib.suppress(OSError):  # if memory runs out, this is the process to lose
            Path(f"/proc/{process.pid}/oom_score_adj").write_text("1000")
        out, errors = process.communicate(timeout=limit)
    except subprocess.TimeoutExpired:
        raise Failure(f"over the time limit of {limit:g} s") from None
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            out, errors = process.communicate()
        with log.open("a") as file:
            file.write(f"$ {' '.join(words)}\n{errors}{out}\n")

    if process.returncode == 0:
        return out
    if any(sign in errors.lower() for sign in ("out of memory", "can't allocate memory", "bad_alloc")):
        raise Failure("out of memory")
    if process.returncode == -signal.SIGKILL:
        raise Failure("killed, probably for lack of memory")
    last = errors.strip().splitlines()[-1:] or [f"exit status {process.returncode}"]
    raise Failure(f"failed: {last[0][:200]}")


def with_sample_batches(measurements: dict[str, Figures]) -> dict[str, Figures]:
    """Version 1 timed each sampler at one batch, which only Kinema's figures gave."""

    def renamed(key: str) -> str:
        contest, _, side = key.rpartition("/")
        batch = int(measurements.get(f"{contest}/kinema", {}).get("batch_size", 1))
        return f"{contest}/{batch}/{side}" if key.startswith("sampling/") else key

    return {renamed(key): figures for key, figures in measurements.items()}


@dataclass
class Results:
    """Figures by a key such as "step/vqvae/bf16/kinema". A measurement that failed has only "failure"."""

    setting: dict[str, str]
    measurements: dict[str, Figures] = field(default_factory=dict)

    def figures(self, *key: object) -> Figures:
        """Empty if it failed, or was not taken."""
        found = self.measurements.get("/".join(map(str, key)), {})
        return {} if "failure" in found else found

    def under(self, *prefix: str) -> list[str]:
        """The words that follow `prefix` in any key."""
        keys = (key.split("/") for key in self.measurements)
        return list(dict.fromkeys(key[len(prefix)] for key in keys if key[: len(prefix)] == list(prefix)))

    def failures(self) -> dict[str, str]:
        return {key: figures["failure"] for key, figures in self.measurements.items() if "failure" in figures}

    def save(self, path: Path) -> None:
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps({"version": VERSION, **vars(self)}, indent=1))
        partial.replace(path)

    @staticmethod
    def load(path: Path) -> "Results":
        try:
            stored = json.loads(path.read_text())
            if stored["version"] == 1:
                return Results(stored["setting"], with_sample_batches(stored["measurements"]))
            if stored["version"] == VERSION:
                return Results(stored["setting"], stored["measurements"])
        except (ValueError, LookupError, TypeError, AttributeError):
            pass
        raise Failure(f"{path} is not a benchmark's results of version {VERSION} or earlier; give another --out")
