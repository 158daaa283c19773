#!/usr/bin/env python3
"""Runs every linter on the tracked files: tools/lint.py BUILD_FOLDER

clang-tidy is slow, so a clean verdict is remembered under a hash of all that it depends on.
"""

import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kinema"
LINTERS = CACHE / "linters" / "bin"


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout


def tracked(*patterns: str) -> list[str]:
    names = output_of("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", *patterns).split("\0")
    return [name for name in names if (ROOT / name).is_file()]


def shell_scripts() -> list[str]:
    def is_shell(name: str) -> bool:
        with (ROOT / name).open("rb") as file:
            line = file.readline(80).rstrip()
        return line.startswith(b"#!") and line.endswith(b"sh")

    return [name for name in tracked() if name.endswith(".sh") or is_shell(name)]


@cache
def digest_of(name: str) -> str:
    return hashlib.sha256((ROOT / name).read_bytes()).hexdigest()


class ClangTidy:
    def __init__(self, build: Path) -> None:
        self.build = build
        self.identity = output_of("clang-tidy", "--version") + digest_of(".clang-tidy")
        entries = json.loads((build / "compile_commands.json").read_text())
        self.commands: dict[str, str] = {self.relative(entry["file"]): entry["command"] for entry in entries}
        self.headers = tracked("*.h", "*.inc")
        # Ninja lists each object's source first, then all that it includes.
        self.includes: dict[str, list[str]] = {}
        for record in output_of("ninja", "-C", build, "-t", "deps").split("\n\n"):
            names = [self.relative(line.strip()) for line in record.splitlines() if line.startswith(" ")]
            if names:
                self.includes[names[0]] = [name for name in names if not name.startswith("..")]

    def relative(self, path: str) -> str:
        return os.path.relpath(os.path.normpath(self.build / path), ROOT)

    def passes(self, source: str) -> bool:
        inputs = sorted({source, *self.includes.get(source, self.headers)})
        command = self.commands.get(source, "").replace(str(ROOT), "")
        key = "\n".join([self.identity, source, command, *map(digest_of, inputs)])
        verdict = CACHE / "clang-tidy" / hashlib.sha256(key.encode()).hexdigest()
        if verdict.exists():
            return True
        result = subprocess.run(
            ["clang-tidy", "-p", self.build, "--quiet", source], cwd=ROOT, capture_output=True, text=True, check=False
        )
        if result.returncode != 0:
            print(result.stdout + result.stderr, flush=True)
            return False
        verdict.parent.mkdir(parents=True, exist_ok=True)
        verdict.touch()
        return True

    def run(self) -> bool:
        has_cuda = any(name.endswith(".cu") for name in self.commands)
        sources = [name for name in tracked("*.cpp") if has_cuda or not ("cuda" in name or "simulator" in name)]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            verdicts = list(pool.map(self.passes, sources))
        return all(verdicts)


def main() -> int:
    python = tracked("*.py", "*.pyi")
    python_source = [name for name in python if not name.endswith("_test.py") and "/files/" not in name]
    checks: dict[str, list[str | Path]] = {
        "clang-format": [LINTERS / "clang-format", "--dry-run", "--Werror", *tracked("*.h", "*.cpp", "*.cu", "*.cuh")],
        "ruff": [LINTERS / "ruff", "check", "--quiet", *python],
        "ruff format": [LINTERS / "ruff", "format", "--check", "--quiet", *python],
        "mypy": [LINTERS / "mypy", "--python-executable", CACHE / "python" / "bin" / "python", *python_source],
        "shellcheck": ["shellcheck", *shell_scripts()],
    }
    failed = [name for name, command in checks.items() if subprocess.run(command, cwd=ROOT, check=False).returncode]
    if not ClangTidy(Path(sys.argv[1]).resolve()).run():
        failed.append("clang-tidy")
    print(f"lint failed: {', '.join(failed)}" if failed else "lint passed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
