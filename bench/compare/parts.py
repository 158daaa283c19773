"""What is measured: one method for each part of the benchmark."""

import argparse
import contextlib
import ctypes.util
import itertools
import json
import math
import os
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import videos
from .report import write_report
from .results import Failure, Figures, Results, output_of
from .side_by_side import run_within

ROOT = Path(__file__).resolve().parents[2]
ALLOCATOR = ctypes.util.find_library("tcmalloc_minimal")
SCALING_BATCHES = (1, 4, 10)
CURVE_STEPS, CURVE_WINDOW = 200, 20
GPU_STEPS, GPU_SAMPLER_CALLS = 10, 5
CPU_SAMPLE_BATCH = 4  # a published batch would take up to hours
# A compiled step that takes this many times the eager one will not count, so it is timed only once.
HOPELESS = 1.1

FILES = {"video": ("*.mp4", "*.avi", "*.mkv", "*.webm"), "motion": ("*.bvh",), "calvin": ("ep_start_end_ids.npy",)}


@dataclass(frozen=True)
class Model:
    """The table "benchmark" of trainers/*/NAME_checks.json."""

    batch: int
    gpu_batch: int  # the published one, for one GPU
    # What its compiled peer then needs in bf16: an H100's figure (FAR's is its authors'), and 2 for the process.
    gpu_gib: float
    steps: int  # to time, after the warm-up
    data: str  # the kind of its real data, in FILES
    for_real_data: Sequence[str] = ()  # settings with which it needs no other file; {root} is the repository
    published: str = "published"
    sampler_calls: int | None = None  # to time on a CPU after a warm-up, if it has a sampler; 0: the first is timed
    for_sampler: Sequence[str] = ()


CHECKS = {
    file.name.removesuffix("_checks.json"): json.loads(file.read_text())
    for file in sorted(ROOT.glob("trainers/*/*_checks.json"))
}
MODELS = {name: Model(**tables["benchmark"]) for name, tables in CHECKS.items() if "benchmark" in tables}


def find_data(folders: list[Path], model: str) -> Path | None:
    """The smallest folder that holds all the files of a model's kind, in the first of `folders` that has any."""
    for folder in folders:
        if found := [file.parent for pattern in FILES[MODELS[model].data] for file in folder.rglob(pattern)]:
            return Path(os.path.commonpath(found))
    return None


def add_round(rounds: list[Figures], measure: Callable[[], Figures]) -> Figures:
    """The figures of the fastest round so far, with the time of each."""
    rounds.append(measure())
    times = [figures["seconds_per_step"] for figures in rounds]
    return rounds[times.index(min(times))] | {"rounds": times}


class Bench:
    def __init__(self, options: argparse.Namespace, results: Results) -> None:
        self.options, self.results = options, results
        self.out: Path = options.out
        self.scratch = self.out / ".bench-scratch"
        self.precision: str = options.precisions[0]  # of the parts that are taken in one
        self.machine = ["--device", options.device, "--threads", options.threads]

    def record(self, key: str, measure: Callable[[], Figures]) -> Figures:
        print(f"{key:<40}", end="", flush=True)
        start = time.monotonic()
        try:
            figures = measure() | ({} if self.options.device == "cpu" else {"on_gpu": True})
        except Failure as failure:
            figures = {"failure": str(failure)}
        self.results.measurements[key] = figures
        self.results.save(self.out / "results.json")
        write_report(self.results, self.out / "report.md")
        shown = (
            f"{figures['seconds_per_step']:.4g} s" if "seconds_per_step" in figures else figures.get("failure", "done")
        )
        print(f"{shown:<12} (took {time.monotonic() - start:.0f} s)", flush=True)
        return figures

    def run(self, *command: object, environment: dict[str, str] | None = None) -> str:
        return output_of(command, self.options.time_limit, self.out / "log.txt", environment)

    def kinema(self, model: str, command: str, *arguments: object) -> str:
        return self.run(self.options.programs / f"kinema-{model}", command, *arguments, *self.machine)

    def peer(self, *arguments: object) -> Figures:
        # Without kept bytecode, each start would compile PyTorch's sources again.
        environment = {"PYTHONPATH": str(ROOT / "bench"), "PYTHONDONTWRITEBYTECODE": ""}
        if ALLOCATOR:
            environment |= {"LD_PRELOAD": ALLOCATOR, "TCMALLOC_RELEASE_RATE": "0"}
        out = self.run(sys.executable, "-m", "peers", *arguments, *self.machine, environment=environment)
        return dict(json.loads(out.splitlines()[-1]))

    def config(self, model: str, size: str) -> Path:
        path = ROOT / "configs" / model / f"{MODELS[model].published if size == 'published' else size}.toml"
        return path if path.exists() else path.with_stem("tiny")

    def settings(self, model: str, precision: str, batch: int) -> list[object]:
        frozen = [f"pretrained.precision={precision}"] if model == "vpp" else []
        return [self.config(model, self.options.size), "--precision", precision, "--batch", batch, *frozen]

    def time_kinema(self, model: str, settings: list[object], *flags: object) -> Figures:
        return dict(json.loads(self.kinema(model, "bench", *settings, *flags, "--json")))

    def bench_peer(self, model: str, settings: list[object], *flags: object) -> Figures:
        # Kinema fills in the defaults, so that both sides read the same sizes.
        config = self.scratch / f"{model}.toml"
        config.write_text(self.kinema(model, "describe", *settings, "--settled"))
        return self.peer("bench", model, config, *flags)

    def compile_peers(self, precision: str) -> None:
        """Fills Inductor's cache for several models at once. The timings, which are taken in turn, meet any failure."""

        def compile_one(name: str, batch: int) -> None:
            with contextlib.suppress(Failure):
                self.bench_peer(name, self.settings(name, precision, batch), "--compile", "--steps", 1)

        jobs = []
        for name in filter(self.passes_cases, self.options.models):
            model = MODELS[name]
            batch = self.options.batch or model.gpu_batch
            share = max(batch / model.gpu_batch, 1) * (2 if precision == "fp32" else 1)
            jobs.append((share * model.gpu_gib, partial(compile_one, name, batch)))
        if len(jobs) > 1:
            print(f"compiling {len(jobs)} peers side by side", flush=True)
            with contextlib.suppress(Failure):
                run_within(self.peer("memory")["free_bytes"] / 2**30, jobs)

    def time_peer(self, key: str, model: str, settings: list[object], *flags: object) -> Figures:
        if not self.passes_cases(model):
            raise Failure("not timed, since it did not pass its reference cases")
        figures = self.bench_peer(model, settings, *flags)
        ours = self.results.figures(key, "kinema").get("parameters")
        if ours is not None and ours != figures["parameters"]:
            raise Failure(f"another network: it trains {figures['parameters']} parameters, and Kinema {ours}")
        return figures

    def both_sides(self, key: str, model: str, settings: list[object], *flags: object) -> None:
        """The sides take turns, and each keeps its fastest round. One that has failed is not tried again."""
        taken: dict[str, list[Figures]] = {side: [] for side in self.options.sides}
        for repeat, side in itertools.product(range(self.options.rounds), self.options.sides):
            if repeat > 0 and not self.results.figures(key, side):
                continue
            if side == "kinema":
                measure = partial(self.time_kinema, model, settings, *flags)
            else:
                eager = self.results.figures(key, "eager").get("seconds_per_step", math.inf)
                compiled = ["--compile", "--give-up-above", HOPELESS * eager] if side == "compiled" else []
                measure = partial(self.time_peer, key, model, settings, *flags, *compiled)
            self.record(f"{key}/{side}", partial(add_round, taken[side], measure))

    def passes_cases(self, model: str) -> bool:
        return bool(self.results.figures("cases", model))

    def check_peers(self) -> None:
        for model in self.options.models:
            if not self.passes_cases(model):
                self.record(f"cases/{model}", partial(self.peer, "check", "--models", model))

    def steps(self) -> None:
        on_gpu = self.options.device != "cpu"
        for precision in self.options.precisions:
            if on_gpu and "compiled" in self.options.sides:
                self.compile_peers(precision)
            for name in self.options.models:
                model, key = MODELS[name], f"step/{name}/{precision}"
                batch = self.options.batch or (model.gpu_batch if on_gpu else model.batch)
                settings = self.settings(name, precision, batch)
                flags = ["--steps", self.options.steps or (GPU_STEPS if on_gpu else model.steps)]
                self.both_sides(key, name, settings, *flags)
                if on_gpu and "kinema" in self.options.sides:
                    self.record(
                        f"{key}/fast", partial(self.time_kinema, name, [*settings, "machine.fast=true"], *flags)
                    )

    def sampling(self) -> None:
        on_gpu = self.options.device != "cpu"
        for name in self.options.models:
            model = MODELS[name]
            if model.sampler_calls is None:
                continue
            flags = ["--sampler", "--steps", GPU_SAMPLER_CALLS if on_gpu else model.sampler_calls]
            for batch in self.options.sample_batch or (1, model.gpu_batch if on_gpu else CPU_SAMPLE_BATCH):
                settings = [*self.settings(name, self.precision, batch), *model.for_sampler]
                self.both_sides(f"sampling/{name}/{self.precision}/{batch}", name, settings, *flags)

    def scaling(self) -> None:
        for model in self.options.models:
            for batch in SCALING_BATCHES:
                settings, steps = (
                    self.settings(model, self.precision, batch),
                    self.options.steps or MODELS[model].steps // 2,
                )
                measure = partial(self.time_kinema, model, settings, "--steps", steps)
                self.record(f"scaling/{model}/{self.precision}/{batch}", measure)

    def train(self, model: str, settings: Callable[[str], list[object]], part: str) -> list[Figures]:
        """The lines of a short run's log. `settings` are a model's, so that the prior can have a VQ-VAE made first."""

        def into(folder: Path, name: str, *more: object) -> None:
            self.kinema(name, "train", *settings(name), "--out", folder, "eval.every=0", "sample.every=0", *more)

        folder, first_stage = self.scratch / "run", self.scratch / f"{part}-vqvae"
        try:
            if model == "videogpt" and not first_stage.exists():
                into(first_stage, "vqvae", "train.precision=fp32")
            into(folder, model, *(["--vqvae_ckpt", first_stage] if model == "videogpt" else []))
            return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def waiting_share(self, model: str, data: Path) -> Figures:
        def settings(name: str) -> list[object]:
            needed = MODELS[name].for_real_data if self.options.size == "published" else ()
            published = [setting.format(root=ROOT) for setting in needed]
            length = ["--steps", 1 if name != model else MODELS[name].steps ** 2 + 2, "train.log_every=1"]
            return [*self.settings(name, self.precision, MODELS[name].batch), "--data", data, *length, *published]

        lines = self.train(model, settings, "data")[1:]  # the first batch is waited for by any loader
        seconds = [1 / line["steps_per_second"] for line in lines]
        waited = sum(line["data_wait"] * step for line, step in zip(lines, seconds, strict=True))
        return {"share": waited / sum(seconds), "steps": len(lines)}

    def data(self) -> None:
        if "vqvae" in self.options.models:
            programs, config = self.options.programs, self.config("vqvae", "published")
            cache = partial(
                videos.frame_cache, self.run, programs, config, self.scratch / "large", self.options.threads
            )
            self.record("videos/cache", cache)
            self.record("videos/index", partial(videos.index, self.run, programs, self.scratch / "small"))
        for model in self.options.models:
            if folder := find_data(self.options.data, model):
                self.record(f"data/{model}/{self.precision}", partial(self.waiting_share, model, folder))

    def curve(self, model: str, precision: str, *more: str) -> Figures:
        def settings(name: str) -> list[object]:
            config, data = self.config(name, self.options.curve_size), find_data(self.options.data, name)
            given = ["--data", data] if data and config.stem == "small" else []
            frozen = [f"pretrained.precision={precision}"] if name == "vpp" else []
            length = ["--steps", CURVE_STEPS, f"train.log_every={CURVE_WINDOW}"]
            return [config, "--precision", precision, *length, *given, *frozen, *(more if name == model else ())]

        losses = [line["loss"] for line in self.train(model, settings, "curves") if line["step"] % CURVE_WINDOW == 0]
        if len(losses) != CURVE_STEPS // CURVE_WINDOW or None in losses:
            raise Failure("the run stopped early, or its loss was not finite")
        return {"config": self.config(model, self.options.curve_size).name, "losses": losses}

    def curves(self) -> None:
        for model in self.options.models:
            for precision in ("fp32", "bf16"):
                self.record(f"curves/{model}/{precision}", partial(self.curve, model, precision))
            self.record(f"curves/{model}/nudged", partial(self.curve, model, "fp32", "optimizer.eps=1.1e-8"))

    def kernels(self) -> None:
        listing, key = self.scratch / "kernels.json", f"kernels/{self.precision}"

        def ours() -> Figures:
            flags = ["--precision", self.precision, "--seconds", 0.15, "--json", *self.machine]
            for name, values in (("--filter", self.options.filter), ("--shape", self.options.shape)):
                flags += [name, *values] if values else []
            listing.write_text(self.run(self.options.programs / "kinema-bench", *flags))
            return dict(json.loads(listing.read_text()))

        if "failure" not in self.record(f"{key}/kinema", ours) and "eager" in self.options.sides:
            self.record(f"{key}/eager", lambda: self.peer("kernels", listing))


PARTS = {
    part.__name__: part
    for part in (Bench.steps, Bench.sampling, Bench.kernels, Bench.data, Bench.curves, Bench.scaling)
}
