"""Every recipe at a size that starts and steps in milliseconds, for the tests of what the loop promises them all."""

import json
import math
import os
import random
import re
import shutil
import struct
import subprocess
import tempfile
import unittest
import zlib
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BUILD = Path(os.environ["KINEMA_BUILD"])
TIME_LIMIT = 600  # only so that a hang fails
MACHINE_FIGURES = {"steps_per_second", "data_wait", "peak_bytes", "resident_bytes"}


@dataclass(frozen=True)
class Recipe:
    """The table "tests" of trainers/*/NAME_checks.json, where words come in lists of lines."""

    name: str
    data: str  # "video", "motion", or any other kind
    # Over its tiny.toml. {NAME} is a run of that recipe, and {own} one of this; each generated its data/.
    settings: str
    has_batch_statistics: bool
    # A bias that cancels has a gradient of rounding noise, which Adam amplifies. Running means absorb it.
    noise: tuple[str, ...] = ()
    # For the run that is killed. It should pass the end of an epoch, where the order is drawn again.
    long_run: str = "--steps 240 --precision bf16"
    # For the test that fails each write in turn, whose cost grows with the square of the number of tensors.
    fewer_tensors: str = ""


def read_recipe(file: Path) -> Recipe:
    fields = json.loads(file.read_text())["tests"]
    noise = tuple(fields.pop("noise", ()))
    fields |= {name: " ".join(lines) for name, lines in fields.items() if isinstance(lines, list)}
    return Recipe(file.name.removesuffix("_checks.json"), noise=noise, **fields)


TRAINERS = Path(__file__).resolve().parents[2] / "trainers"
RECIPES = tuple(map(read_recipe, sorted(TRAINERS.glob("*/*_checks.json"))))
NAMED = {recipe.name: recipe for recipe in RECIPES}
# Those that some test is about.
VQVAE, PRIOR, DCAE, EGOALLO, VPP, GENMO = (NAMED[n] for n in ("vqvae", "videogpt", "dcae", "egoallo", "vpp", "genmo"))
FAR = NAMED["far"]
ON_VIDEO = tuple(recipe for recipe in RECIPES if recipe.data == "video")
ON_FILES = tuple(recipe for recipe in RECIPES if recipe.data in ("video", "motion"))  # any folder of files
CHOSEN = [recipe for recipe in RECIPES if recipe.name == os.environ.get("KINEMA_RECIPE", recipe.name)]
assert CHOSEN, "every trainer needs a NAME_checks.json beside its NAME_main.cpp"


def read_tensors(path: Path) -> dict[str, list[float]]:
    raw = path.read_bytes()
    (size,) = struct.unpack_from("<Q", raw)
    header = json.loads(raw[8 : 8 + size])
    header.pop("__metadata__", None)
    body = raw[8 + size :]
    codes = {"F32": "f", "F64": "d", "I64": "q"}
    return {name: list(array(codes[t["dtype"]], body[slice(*t["data_offsets"])])) for name, t in header.items()}


def edit_tensors(path: Path, edit: Callable[[str, "memoryview[float]"], None]) -> None:
    """`edit(name, values)` may change the values of each f32 tensor in place. A checkpoint stays sound."""
    raw = bytearray(path.read_bytes())
    before = f"{zlib.crc32(raw):08x}"
    (size,) = struct.unpack_from("<Q", raw)
    for name, entry in json.loads(raw[8 : 8 + size]).items():
        if entry.get("dtype") == "F32":
            edit(name, memoryview(raw)[8 + size :][slice(*entry["data_offsets"])].cast("f"))
    path.write_bytes(raw)
    if (path.parent / "state.toml").exists():
        edit_state(path.parent, lambda text: text.replace(before, f"{zlib.crc32(raw):08x}"))


def edit_state(checkpoint: Path, edit: Callable[[str], str]) -> None:
    state = checkpoint / "state.toml"
    text = edit(state.read_text().rpartition("# crc32 ")[0])
    state.write_text(f"{text}# crc32 {zlib.crc32(text.encode()):08x}\n")


def write_video(path: Path, frames: int = 12) -> None:
    """Of noise that follows from its name, as a .npy file."""
    header = str({"descr": "|u1", "fortran_order": False, "shape": (frames, 8, 8, 3)}).ljust(117) + "\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\x93NUMPY\1\0\x76\0" + header.encode() + random.Random(path.name).randbytes(frames * 192))


def contents(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def checkpoints(run: Path) -> list[Path]:
    return sorted(run.glob("checkpoints/step-*"), key=lambda path: int(path.name.removeprefix("step-")))


def logged(run: Path) -> list[dict[str, float]]:
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [{key: value for key, value in row.items() if key not in MACHINE_FIGURES} for row in rows]


def for_each(*recipes: Recipe) -> Callable[[Callable[[Any, Recipe], None]], Callable[[Any], None]]:
    """Makes a test of one recipe a test of these or, without any, of all."""

    def decorate(test: Callable[[Any, Recipe], None]) -> Callable[[Any], None]:
        def run(self: unittest.TestCase) -> None:
            for recipe in recipes or RECIPES:
                with self.subTest(recipe.name):
                    test(self, recipe)

        return run

    return decorate


class TrainerTest(unittest.TestCase):
    root: Path

    @classmethod
    def setUpClass(cls) -> None:
        cls.root = Path(tempfile.mkdtemp(prefix="kinema-test-"))
        cls.addClassCleanup(lambda: shutil.rmtree(cls.root))

    @classmethod
    def first_run(cls, recipe: Recipe) -> Path:
        """A short run on generated data, which the class's other runs share."""
        run = cls.root / recipe.name
        if not run.exists():
            run.mkdir()
            is_second_stage = re.search(r"--\w+ \{", recipe.settings)  # and so takes its first stage's data
            steps = 30 if recipe is VQVAE else 1
            command = cls.command(recipe, run, f"--steps {steps} " + "data.path=" * (not is_second_stage))
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=TIME_LIMIT)
        return run

    @classmethod
    def command(cls, recipe: Recipe, run: Path, more: str = "") -> list[str]:
        sources = NAMED | {"own": recipe}
        runs = {name: cls.first_run(source) for name, source in sources.items() if f"{{{name}}}" in recipe.settings}
        words = (
            f"train configs/{recipe.name}/tiny.toml --out {run} machine.device=cpu --threads 1 train.batch_size=4 "
            f"train.log_every=2 sample.every=0 eval.max_batches=2 {recipe.settings.format(**runs)} {more}"
        )
        return [str(BUILD / "bin" / f"kinema-{recipe.name}"), *words.split()]

    @classmethod
    def other_command(cls, recipe: Recipe, words: str) -> list[str]:
        """Any but `train`."""
        return [str(BUILD / "bin" / f"kinema-{recipe.name}"), *words.split(), "machine.device=cpu", "machine.threads=1"]

    @classmethod
    def write_item(cls, recipe: Recipe, stem: Path) -> Path:
        """One file of the recipe's data, which follows from its name: a video, or motion that EgoAllo makes up."""
        if recipe in ON_VIDEO:
            write_video(path := stem.with_name(stem.name + ".npy"))
            return path
        made = cls.root / "motion" / f"{zlib.crc32(stem.name.encode())}.bvh"
        if not made.exists():
            words = f"sample {cls.first_run(EGOALLO)} --traj-length 40 --guidance-mode off --out {made} "
            words += f"--clip walk_{int(made.stem) % 24} --seed {made.stem}"
            subprocess.run(cls.other_command(EGOALLO, words), check=True, capture_output=True, timeout=TIME_LIMIT)
        stem.parent.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(made, f"{stem}.bvh"))

    def new_data(self, recipe: Recipe, stems: str = "a b e") -> Path:
        """Of these three, b is held out. Of all the letters, d would be."""
        folder = self.new_run().with_name("data")
        for stem in stems.split():
            self.write_item(recipe, folder / stem)
        return folder

    def refuse(self, command: list[str], message: str, status: int = 2) -> None:
        result = self.attempt(command)
        self.assertEqual(result.returncode, status, f"{' '.join(command)}\n{result.stdout}")
        self.assertIn(message, result.stdout)

    def scores(self, recipe: Recipe, words: str) -> dict[str, float]:
        output = self.succeed(self.other_command(recipe, f"eval --json {words}"))
        return dict(json.loads(next(line for line in output.splitlines() if line.startswith("{"))))

    def new_run(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.root)) / "run"

    def attempt(self, command: list[str], **environment: str) -> "subprocess.CompletedProcess[str]":
        return subprocess.run(
            command,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=TIME_LIMIT,
            check=False,
        )

    def succeed(self, command: list[str], **environment: str) -> str:
        result = self.attempt(command, **environment)
        self.assertEqual(result.returncode, 0, f"{' '.join(command)}\n{result.stdout}")
        return result.stdout

    def train(self, recipe: Recipe, more: str) -> Path:
        run = self.new_run()
        self.succeed(self.command(recipe, run, more))
        return run

    def assert_identical(self, run: Path, unbroken: Path) -> None:
        """Every tensor of the last checkpoint, the best step so far, and each logged figure."""
        got, want = checkpoints(run)[-1], checkpoints(unbroken)[-1]
        self.assertEqual(got.name, want.name)
        for file in want.glob("*.safetensors"):
            self.assertTrue((got / file.name).read_bytes() == file.read_bytes(), f"{got / file.name} differs")
        best = [(last / "state.toml").read_text().split("[best]")[1].split("[files]")[0] for last in (got, want)]
        self.assertEqual(*best)
        self.assertEqual(logged(run), logged(unbroken))

    def assert_close(self, recipe: Recipe, run: Path, reference: Path) -> None:
        """Within 1e-4, in relative L2 error for each weight, and for each logged loss."""
        got, want = (read_tensors(checkpoints(folder)[-1] / "model.safetensors") for folder in (run, reference))
        self.assertEqual(got.keys(), want.keys())
        for name, values in want.items():
            if not name.endswith(recipe.noise):
                self.assertLessEqual(math.dist(got[name], values), 1e-4 * math.hypot(*values), name)
        for row, expected in zip(logged(run), logged(reference), strict=True):
            self.assertAlmostEqual(row["loss"] / expected["loss"], 1, delta=1e-4)
