"""Every recipe at a size that starts and steps in milliseconds, for the tests of what the loop promises them all."""

import json
import math
import os
import random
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
    name: str
    # Over its tiny.toml. {clips} is a run of the VQ-VAE, {frames} of DC-AE, and {own} of this recipe;
    # each generated its data/.
    settings: str
    has_batch_statistics: bool
    # A bias that cancels has a gradient of rounding noise, which Adam amplifies. Running means absorb it.
    noise: tuple[str, ...] = ()
    # For the run that is killed. It should pass the end of an epoch, where the order is drawn again.
    long_run: str = "--steps 240 --precision bf16"
    # For the test that fails each write in turn, whose cost grows with the square of the number of tensors.
    fewer_tensors: str = ""


CLIPS = "data.path={clips}/data data.resolution=8 data.n_frames=4 "
VQVAE = Recipe(
    "vqvae",
    CLIPS + "model.num_hiddens=6 model.num_residual_hiddens=4 model.embedding_dim=4 model.codes_per_book=8",
    has_batch_statistics=True,
    noise=("conv_last.conv.bias", "decoder.conv1.conv.bias", "to_out.bias", "running_mean"),
    fewer_tensors="model.num_residual_layers=0 model.use_attn=false",
)
PRIOR = Recipe(
    "videogpt",
    CLIPS + "--vqvae_ckpt {clips} model.out_features=16 model.proj_dim=8 model.n_head=2 model.n_layer=1 model.block=2 "
    "model.dropout=0.2 schedule.shape=cosine",
    has_batch_statistics=False,
    long_run="--steps 240 --precision fp16",
)
DCAE = Recipe(
    "dcae",
    CLIPS + "data.frame_interval=1 model.latent_channels=4 model.attention_head_dim=4 discriminator.n_layers=1 "
    "model.encoder_block_out_channels=4,8,8 model.decoder_block_out_channels=4,8,8 loss.disc_start_iter=5",
    has_batch_statistics=True,
    long_run="--steps 240 --precision bf16 loss.disc_start_iter=101",
    fewer_tensors="loss.disc_start_iter=1 model.decoder_norm_types=rms_norm model.decoder_act_fns=relu "
    + " ".join(
        f"model.{side}_block_out_channels=4 model.{side}_layers_per_block=1 model.{side}_block_types=ResBlock"
        for side in ("encoder", "decoder")
    ),
)
EGOALLO = Recipe(
    "egoallo",
    "model.d_latent=8 model.d_feedforward=8 model.include_hands=true model.dropout_p=0.1 loss.cond_dropout_prob=0.2 "
    "data.subseq_len=20 data.slice_strategy=random_variable_len eval.subseq_len=20",
    has_batch_statistics=False,
    long_run="--steps 120 --precision bf16",
    fewer_tensors="model.include_hands=false model.encoder_layers=0 model.decoder_layers=0",
)
VPP = Recipe(
    "vpp",
    "data.path={own}/data unet.block_out_channels=4,4,4,4 vae.block_out_channels=4,4 model.extract_layer_idx=0 "
    "model.latent_dim=8 model.Former_dim_head=4 model.embed_dim=8 model.n_dec_layers=1 model.attn_pdrop=0.2 "
    "model.resid_pdrop=0.1 pretrained.samples_at_once=1 sampling.num_sampling_steps=1 data.skip_frames=4 "
    "schedule.total_steps=100",
    has_batch_statistics=False,
    noise=("key.bias", "qkv.bias"),
    long_run="--steps 60 --precision bf16",
)
GENMO = Recipe(
    "genmo",
    "model.latent_dim=8 model.dropout=0.1 model.use_cond_exists_as_input=true data.motion_frames=24 "
    "eval.mean_pose=false sampling.gen_only_test_timestep_respacing=2",
    has_batch_statistics=False,
    fewer_tensors="model.in_attr=obs",
    long_run="--steps 60 --precision bf16",
)
FAR = Recipe(
    "far",
    CLIPS + "--vae {frames} data.frame_interval=1 model.type=FAR_Long model.num_layers=1 model.num_attention_heads=1 "
    "model.attention_head_dim=8 model.axes_dims_rope=4,2,2 model.context_patch_size=2 model.short_term_ctx_winsize=2 "
    "model.condition=none loss.training_type=long_context schedule.warmup_steps=0 "
    "sampling.num_inference_steps=1 eval.clips=2",
    has_batch_statistics=False,
    long_run="--steps 120 --precision bf16 model.condition=label model.num_classes=4",
    fewer_tensors="model.type=FAR",
)
RECIPES = (VQVAE, PRIOR, DCAE, EGOALLO, VPP, GENMO, FAR)
ON_VIDEO = (VQVAE, PRIOR, DCAE, FAR)
ON_FILES = (*ON_VIDEO, EGOALLO, GENMO)  # whose data is any folder of files
CHOSEN = [recipe for recipe in RECIPES if recipe.name == os.environ.get("KINEMA_RECIPE", recipe.name)]
assert CHOSEN, "every trainer needs a row in RECIPES"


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
            command = cls.command(
                recipe, run, f"--steps {30 if recipe is VQVAE else 1} " + "data.path=" * (recipe not in (PRIOR, FAR))
            )
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=TIME_LIMIT)
        return run

    @classmethod
    def command(cls, recipe: Recipe, run: Path, more: str = "") -> list[str]:
        sources = {"clips": VQVAE, "frames": DCAE, "own": recipe}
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
