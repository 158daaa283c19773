"""Turns measurements into Markdown tables, with each figure beside the project's bar and goal for it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .results import Figures, Results

GIB = 2**30
SIDES = ("kinema", "eager", "compiled")
ABSENT, MISSED = "–", "**missed**"


@dataclass(frozen=True)
class Target:
    bar: float  # must hold
    goal: float
    form: str
    lower_is_better: bool = False

    def reaches(self, value: float, level: float) -> bool:
        return value <= level if self.lower_is_better else value >= level

    def __call__(self, value: float) -> str:
        if math.isnan(value):
            return ABSENT
        verdict = "goal" if self.reaches(value, self.goal) else "bar" if self.reaches(value, self.bar) else MISSED
        return f"{self.form.format(value)} {'holds' if self.bar == self.goal and verdict == 'goal' else verdict}"

    def __str__(self) -> str:
        return ", ".join(self.form.format(level) for level in dict.fromkeys((self.bar, self.goal)))


SPEED = {"bf16": Target(1.5, 2, "{:.2f}×"), "fp32": Target(1.5, 2.5, "{:.2f}×")}
STRONG_PEER_SHARE, STRONG_PEER_BAR = 0.55, 1.2  # of the GEMM rate, beyond which less is left to gain
GPU_SPEED = Target(1.2, 1.2, "{:.2f}×")
GEMM_SHARE = {"bf16": Target(0.65, 0.8, "{:.0%}"), "fp32": Target(0.75, 0.9, "{:.0%}")}
MEMORY = Target(0.6, 0.4, "{:.2f}×", lower_is_better=True)
START = Target(3, 1, "{:.1f} s", lower_is_better=True)
SAMPLING, TOKEN_SAMPLING = Target(1, 1, "{:.2f}×"), Target(3, 10, "{:.2f}×")
COPY_SHARE = Target(0.7, 0.9, "{:.0%}")
CACHED_CLIPS, FILLING = Target(1000, 1000, "{:.0f}"), Target(0.8, 0.8, "{:.2f}×")
SECOND_START = Target(0.5, 0.5, "{:.2f} s", lower_is_better=True)
WAITING = Target(0.05, 0.01, "{:.1%}", lower_is_better=True)
CURVE_GAP = Target(0.02, 0.02, "{:.1%}", lower_is_better=True)
BEND = Target(0.05, 0.05, "{:.0%}", lower_is_better=True)  # which growth as batch^1.1 would reach
ROW_AND_POINTWISE = ("pointwise/", "norm/", "loss/", "reduce/", "dropout/", "random/", "optimizer/")


def get(figures: Figures, name: str) -> float:
    """What is missing is NaN, and so is all that follows from it."""
    return float(figures.get(name, math.nan))


def least(*values: float) -> float:
    return min((value for value in values if not math.isnan(value)), default=math.nan)


def best_gemm_rate(sides: list[Figures]) -> float:
    """A busy machine can halve one reading, and a share of that would flatter the step."""
    return -least(*(-get(side, "gemm_flops_per_second") for side in sides))


def shown(value: float, form: str = "{:.3g}") -> str:
    return ABSENT if math.isnan(value) else form.format(value)


def table(title: str, header: list[str], rows: list[list[str]], note: str = "") -> str:
    lines = [f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows]]
    return "\n\n".join(filter(None, [f"## {title}", note, "\n".join(lines)])) if rows else ""


@dataclass(frozen=True)
class Contest:
    """One piece of work, on each side."""

    model: str
    precision: str
    ours: Figures
    peers: list[Figures]  # eager, and compiled
    failures: list[str]  # for each side
    gemm_rate: float  # Kinema's best in this precision, beside any model

    def seconds(self) -> list[float]:
        return [get(side, "seconds_per_step") for side in (self.ours, *self.peers)]

    def speed_up(self) -> float:
        ours, *peers = self.seconds()
        return least(*peers) / ours

    def peer_gemm_rate(self) -> float:
        return best_gemm_rate(self.peers)

    def share(self, seconds: float) -> float:
        rate = self.peer_gemm_rate() if self.ours.get("on_gpu") else self.gemm_rate
        return get(self.ours, "flops_per_step") / seconds / rate

    def peer_share(self) -> float:
        return self.share(least(*self.seconds()[1:]))

    def speed_target(self) -> Target:
        usual = SPEED[self.precision]
        return Target(STRONG_PEER_BAR, usual.goal, usual.form) if self.peer_share() > STRONG_PEER_SHARE else usual

    def cells(self, values: list[float]) -> list[str]:
        """A side that failed says how."""
        return [failure.partition(":")[0] or shown(v) for v, failure in zip(values, self.failures, strict=True)]


def contest(results: Results, key: str, gemm_rate: float = math.nan) -> Contest:
    """The key is PART/MODEL/PRECISION, and what else comes before the side."""
    keys, failures = [f"{key}/{side}" for side in SIDES], results.failures()
    (_, model, precision, *_), (ours, *peers) = key.split("/"), map(results.figures, keys)
    return Contest(model, precision, ours, peers, [failures.get(each, "") for each in keys], gemm_rate)


def contests(results: Results, part: str) -> Iterator[Contest]:
    for precision in ("bf16", "fp32"):
        rate = best_gemm_rate([results.figures(part, model, precision, "kinema") for model in results.under(part)])
        for model in results.under(part):
            if precision in results.under(part, model):
                yield contest(results, f"{part}/{model}/{precision}", rate)


def peak_memory(figures: Figures) -> float:
    """Resident on a CPU, and allocated on a GPU."""
    return get(figures, "peak_bytes" if figures.get("on_gpu") else "peak_resident_bytes")


def working_memory(figures: Figures) -> float:
    return peak_memory(figures) - get(figures, "state_bytes")


def start_up(figures: Figures) -> float:
    return get(figures, "seconds_to_first_step_end") - get(figures, "seconds_per_step")


def bend(points: dict[int, float]) -> float:
    """How far the inner points lie below the line through the outer ones, as growth faster than linear puts them."""
    if len(points) < 3 or any(map(math.isnan, points.values())):
        return math.nan
    (first, low), *inner, (last, high) = sorted(points.items())
    return max(0, *(1 - value / (low + (high - low) * (x - first) / (last - first)) for x, value in inner))


def curve_gap(results: Results, model: str, other: str) -> float:
    exact, rounded = (results.figures("curves", model, precision).get("losses", []) for precision in ("fp32", other))
    return max((abs(b / a - 1) for a, b in zip(exact, rounded, strict=False)), default=math.nan)


def speed_table(results: Results) -> str:
    rows = []
    for c in contests(results, "step"):
        target, share = c.speed_target(), GEMM_SHARE[c.precision]
        rates = [c.gemm_rate, c.peer_gemm_rate()]
        rows.append(
            [c.model, c.precision, shown(get(c.ours, "batch_size")), *c.cells(c.seconds())]
            + [target(c.speed_up()), str(target), share(c.share(c.seconds()[0])), str(share)]
            + [shown(c.peer_share(), "{:.0%}"), ", ".join(shown(rate / 1e9, "{:.0f}") for rate in rates)]
        )
    header = ["model", "precision", "batch", "Kinema, s", "eager, s", "compiled, s", "speed-up", "bar, goal"]
    header += ["share of GEMM rate", "bar, goal", "PyTorch's share", "GEMM, GFLOP/s: Kinema, PyTorch"]
    return table("A training step", header, rows, "Both shares are of Kinema's best GEMM rate, by its count of FLOPs.")


def gpu_speed_table(results: Results) -> str:
    rows = []
    for c in contests(results, "step"):
        ours, *peers = c.seconds()
        fast = get(results.figures("step", c.model, c.precision, "fast"), "seconds_per_step")
        default, *theirs = c.cells([1e3 * seconds for seconds in c.seconds()])
        rows.append(
            [c.model, c.precision, shown(get(c.ours, "batch_size")), default, shown(1e3 * fast), *theirs]
            + [GPU_SPEED(least(*peers) / seconds) for seconds in (ours, fast)]
            + [", ".join(shown(c.share(seconds), "{:.0%}") for seconds in (ours, fast, least(*peers)))]
            + [shown(c.peer_gemm_rate() / 1e12)]
        )
    header = ["model", "precision", "batch", "Kinema, ms", "`fast`", "eager", "compiled", f"speed-up ({GPU_SPEED})"]
    header += ["with `fast`", "shares of the GEMM rate: Kinema, `fast`, PyTorch", "GEMM, TFLOP/s"]
    return table("A training step", header, rows, "The GEMM rate is PyTorch's, and the count of FLOPs is Kinema's.")


def memory_table(results: Results) -> str:
    rows = []
    for c in contests(results, "step"):
        peer = min(c.peers, key=lambda figures: least(working_memory(figures), math.inf))
        sizes = [measure(side) for measure in (peak_memory, working_memory) for side in (c.ours, peer)]
        rows.append(
            [c.model, c.precision, *(shown(size / GIB, "{:.2f}") for size in sizes), MEMORY(sizes[2] / sizes[3])]
            + [START(start_up(c.ours)), *(shown(start_up(side), "{:.1f} s") for side in c.peers)]
        )
    header = ["model", "precision", "Kinema's peak", "PyTorch's", "Kinema's beyond state", "PyTorch's"]
    header += [f"ratio ({MEMORY})", f"Kinema's start ({START})", "eager", "compiled"]
    note = "GiB. State is weights, gradients and the optimiser's. Of PyTorch's two ways, the leaner counts."
    imported = least(*(get(side, "imported_bytes") for c in contests(results, "step") for side in c.peers))
    if not math.isnan(imported):
        note += f" Importing PyTorch makes {imported / GIB:.2f} GiB resident."
    return table("Memory, and the time to start", header, rows, note)


def sampling_table(results: Results) -> str:
    rows = []
    for key in dict.fromkeys(key.rpartition("/")[0] for key in results.measurements if key.startswith("sampling/")):
        c, batch = contest(results, key), key.rpartition("/")[2]
        rates = [
            shown(get(c.ours, "tokens") / seconds, "{:.0f}") for seconds in (c.seconds()[0], least(*c.seconds()[1:]))
        ]
        target = TOKEN_SAMPLING if c.model == "videogpt" else SAMPLING
        rows.append([c.model, c.precision, batch, *c.cells(c.seconds()), *rates, target(c.speed_up()), str(target)])
    header = ["model", "precision", "batch", "Kinema, s", "eager, s", "compiled, s", "Kinema, tokens/s", "PyTorch"]
    note = "Tokens are codes for the VQ-VAE and VideoGPT, actions for VPP, and otherwise frames."
    return table("Sampling", [*header, "speed-up", "bar, goal"], rows, note)


def data_table(results: Results) -> str:
    runs = [(m, p, results.figures("data", m, p)) for m in results.under("data") for p in results.under("data", m)]
    rows = [[m, p, shown(get(run, "steps")), WAITING(get(run, "share"))] for m, p, run in runs]
    return table("Waiting for real data", ["model", "precision", "steps", f"share of a step ({WAITING})"], rows)


def videos_table(results: Results) -> str:
    cache, index = (results.figures("videos", name) for name in ("cache", "index"))
    filling = get(cache, "ffmpeg_seconds") / get(cache, "fill_seconds")
    rows = [
        [name, target(value), str(target)]
        for name, target, value in (
            ("16×64×64 clips a CPU-second from cached 720p H.264", CACHED_CLIPS, get(cache, "clips_per_cpu_second")),
            ("speed of `prepare` against `ffmpeg -vf scale`", FILLING, filling),
            ("second opening of 10,000 files", SECOND_START, get(index, "second_seconds")),
        )
        if not math.isnan(value)
    ]
    return table("Videos", ["figure", "measured", "bar"], rows)


def curves_table(results: Results) -> str:
    rows = []
    for model in results.under("curves"):
        runs = [results.figures("curves", model, precision) for precision in ("fp32", "bf16")]
        last = [shown(run.get("losses", [math.nan])[-1], "{:.4g}") for run in runs]
        rows.append([model, runs[0].get("config", ABSENT), *last, CURVE_GAP(curve_gap(results, model, "bf16"))])
        rows[-1].append(shown(curve_gap(results, model, "nudged"), CURVE_GAP.form))
    header = ["model", "configuration", "last fp32 loss", "last bf16 loss", f"largest gap ({CURVE_GAP})"]
    note = "The control is the gap to a second fp32 run with Adam's epsilon a tenth larger: what chance alone does."
    return table("Loss in bf16 against fp32", [*header, "control"], rows, note)


def scaling_table(results: Results) -> str:
    rows = []
    for model in results.under("scaling"):
        for precision in results.under("scaling", model):
            runs = {
                int(n): results.figures("scaling", model, precision, n)
                for n in results.under("scaling", model, precision)
            }
            rows.append([model, precision, ", ".join(map(str, runs))])
            seconds = {n: get(run, "seconds_per_step") for n, run in runs.items()}
            for points in (seconds, {n: peak_memory(run) / GIB for n, run in runs.items()}):
                rows[-1] += [", ".join(map(shown, points.values())), BEND(bend(points))]
    header = ["model", "precision", "batches", "s a step", f"bend ({BEND})", "peak, GiB", f"bend ({BEND})"]
    return table("Growth with the batch", header, rows, "The bend is 0 for growth that is linear, or slower.")


def kernel_tables(results: Results) -> Iterator[str]:
    for precision in results.under("kernels"):
        ours, theirs = (results.figures("kernels", precision, side) for side in SIDES[:2])
        rows = []
        for line in ours.get("kernels", []):
            name, share = line["name"], line["share_of_ceiling"]
            peer = get(theirs.get(name, {}), line["pass"])
            rows.append(
                [
                    name,
                    line["pass"],
                    shown(1e3 * line["seconds"]),
                    shown(1e3 * peer),
                    shown(peer / line["seconds"], "{:.2f}×"),
                ]
                + [line["ceiling"], COPY_SHARE(share) if name.startswith(ROW_AND_POINTWISE) else f"{share:.0%}"]
            )
        rates = [get(ours, name) / 1e9 for name in ("gemm_flops_per_second", "copy_bytes_per_second")]
        note = f"The ceilings are {rates[0]:.0f} GFLOP/s and {rates[1]:.1f} GB/s."
        note += f" For row and pointwise kernels, the bar and the goal are {COPY_SHARE}."
        header = ["kernel", "pass", "Kinema, ms", "eager, ms", "speed-up", "ceiling", "share of it"]
        yield table(f"Kernels in {precision}", header, rows, note)


def markdown(results: Results) -> str:
    passed = sum(len(results.figures("cases", model).get("passed", [])) for model in results.under("cases"))
    facts = results.setting | ({"Reference cases that the peers passed": str(passed)} if passed else {})
    failures = [[key, reason.replace("|", "/")] for key, reason in results.failures().items()]
    on_gpu = any(figures.get("on_gpu") for figures in results.measurements.values())
    tables = [
        table("Not measured", ["measurement", "why"], failures, "log.txt has each command and its output."),
        gpu_speed_table(results) if on_gpu else speed_table(results),
        *(
            make(results)
            for make in (memory_table, sampling_table, data_table, videos_table, curves_table, scaling_table)
        ),
        *kernel_tables(results),
    ]
    facts["Figures that miss their bar"] = str(sum(text.count(MISSED) for text in tables))
    heading = ["# Kinema against PyTorch", "\n".join(f"- {name}: {value}" for name, value in facts.items())]
    return "\n\n".join(filter(None, heading + tables)) + "\n"


def write_report(results: Results, path: Path) -> None:
    path.write_text(markdown(results), encoding="utf-8")
