#!/usr/bin/env python3
"""Writes docs/configuration.md from the keys that the built trainers declare."""

import argparse
import difflib
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/configuration.md"
INTRODUCTION = """\
# Configuration keys

Set a key in a TOML file, or as `table.key=value` on the command line; [Training](training.md#settings) has the rules.
`kinema-MODEL describe CONFIG.toml --keys` prints them with a configuration's values. This page is generated from the
code by `tools/configuration_keys.py`.
"""


class Key(NamedTuple):
    default: str
    meaning: str


def keys_of(program: Path) -> dict[str, Key]:
    text = subprocess.run([program, "describe", "--keys"], check=True, stdout=subprocess.PIPE, text=True).stdout
    keys, table = {}, ""
    for line in text.splitlines():
        if line.startswith("["):
            table = line.strip("[]")
        elif line:
            assignment, meaning = line.split("  # ", 1)
            name, default = assignment.rstrip().split(" = ", 1)
            keys[f"{table}.{name}"] = Key(f"`{default}`", meaning)
    return keys


def shared_key(by_trainer: dict[str, Key]) -> Key:
    """With the commonest default first, and then the trainers that have another."""
    usual = Counter(by_trainer.values()).most_common(1)[0][0]
    others = [f"{trainer} {key.default}" for trainer, key in by_trainer.items() if key != usual]
    return Key("; ".join([usual.default, *others]), usual.meaning)


def section(title: str, keys: dict[str, Key]) -> str:
    rows = [("key", "default", "meaning"), ("---",) * 3, *((f"`{name}`", *key) for name, key in keys.items())]
    lines = ("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |\n" for row in rows)
    return f"\n## {title}\n\n{''.join(lines)}"


def page(programs: Path) -> str:
    names = sorted(main.name.removesuffix("_main.cpp") for main in ROOT.glob("trainers/*/*_main.cpp"))
    trainers = {name: keys_of(programs / f"kinema-{name}") for name in names}
    shared = {
        name: shared_key({trainer: keys[name] for trainer, keys in trainers.items()})
        for name, key in trainers[names[0]].items()
        if all(name in keys and keys[name].meaning == key.meaning for keys in trainers.values())
    }
    text = INTRODUCTION + section("Every trainer", shared)
    for trainer, keys in trainers.items():
        text += section(f"kinema-{trainer}", {name: key for name, key in keys.items() if name not in shared})
    return text


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, nargs="?", default=ROOT / "build/bin", help="the trainers' folder")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail unless the page is current")
    arguments = parser.parse_args()
    text = page(arguments.programs)
    if not arguments.check:
        PAGE.write_text(text)
    elif text != PAGE.read_text():
        print(*difflib.unified_diff(PAGE.read_text().splitlines(), text.splitlines(), n=0, lineterm=""), sep="\n")
        print("docs/configuration.md is out of date: run tools/configuration_keys.py")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
