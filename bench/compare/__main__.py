"""Times Kinema and PyTorch in turn, and writes report.md, results.json and steps.png. See docs/benchmarks.md."""

import argparse
import importlib.metadata
import importlib.util
import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from .parts import ALLOCATOR, MODELS, PARTS, ROOT, Bench
from .report import SIDES, write_report
from .results import Failure, Results


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected at least 1, got {text}")
    return int(text)


def folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {text}")
    return Path(text).resolve()


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    add = parser.add_argument
    for flag, choices, text in (
        ("--parts", list(PARTS), "in the order given"),
        ("--models", list(MODELS), ""),
        ("--precisions", ["bf16", "fp32"], "the parts other than steps and curves take the first"),
        ("--sides", list(SIDES), "the last two are PyTorch"),
    ):
        add(flag, nargs="+", choices=choices, default=choices, metavar="NAME", help=f"{', '.join(choices)}. {text}")
    add("--data", nargs="+", type=folder, default=[], metavar="FOLDER", help="with videos, BVH files or CALVIN")
    add("--out", type=Path, default=ROOT / time.strftime("runs/bench-%Y%m%d-%H%M%S"), help="its results are added to")
    add("--device", default="cpu", help="cpu, cuda or cuda:N")
    add("--threads", type=positive, default=len(os.sched_getaffinity(0)), help="on both sides")
    add("--size", choices=["published", "small", "tiny"], default="published", help="the bars are for the first")
    add("--curve-size", choices=["small", "tiny"], default="tiny", help="small needs --data")
    add("--steps", type=positive, help="to time after the warm-up; by default 2 to 5, by model, and 10 on a GPU")
    add("--rounds", type=positive, default=1, metavar="N", help="of steps and sampling; each side's fastest counts")
    add("--batch", type=positive, metavar="N", help="of the steps; by default 1 or 8, and the published one on a GPU")
    add(
        "--sample-batch",
        nargs="+",
        type=positive,
        metavar="N",
        help="by default 1, and 4 or on a GPU the published one",
    )
    add("--filter", nargs="+", metavar="TEXT", help="only the kernels whose name holds one of these")
    add("--shape", nargs="+", metavar="NAME", help="kernels at shapes of your own, as kinema-bench takes them")
    add("--time-limit", type=positive, default=600, metavar="SECONDS", help="for each measurement")
    add("--programs", type=Path, default=ROOT / "build/bin", metavar="FOLDER", help="with kinema-*")
    return parser.parse_args(arguments)


def printed_by(*command: str) -> str:
    if shutil.which(command[0]) is None:
        return "unknown"
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stdout.strip() or "unknown"


def describe_setting(options: argparse.Namespace) -> dict[str, str]:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    torch = importlib.metadata.version("torch") if importlib.util.find_spec("torch") else "absent"
    gpus = "" if options.device == "cpu" else f" ({printed_by('nvidia-smi', '-L').splitlines()[0]})"
    return {
        "Processor": processor[0],
        "Device": f"{options.device}{gpus}, {options.threads} threads",
        "Sizes": options.size,
        "Kinema": printed_by("git", "describe", "--always", "--dirty"),
        "PyTorch": f"{torch} on Python {platform.python_version()}, with {'tcmalloc' if ALLOCATOR else 'malloc'}",
    }


def open_results(options: argparse.Namespace, arguments: list[str]) -> Results:
    setting, path = describe_setting(options), options.out / "results.json"
    results = Results.load(path) if path.exists() else Results(setting)
    for name, value in setting.items():
        before = results.setting[name]
        if name != "Kinema" and before != value:
            raise Failure(f"{path} has other results ({name}: {before}, not {value}); give another --out")
    if setting["Kinema"] not in results.setting["Kinema"].split(", then "):
        results.setting["Kinema"] += f", then {setting['Kinema']}"
    command = f"`{shlex.join(['./run', 'bench', *arguments])}`"
    results.setting["Command"] = ", then ".join(filter(None, [results.setting.get("Command"), command]))
    return results


def main(arguments: list[str]) -> int:
    options = parse(arguments)
    try:
        bench = Bench(options, open_results(options, arguments))
        shutil.rmtree(bench.scratch, ignore_errors=True)
        bench.scratch.mkdir(parents=True)
    except (Failure, OSError) as error:
        print(f"./run bench: {error}", file=sys.stderr)
        return 2
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    interrupted = False
    try:
        if set(options.sides) != {"kinema"} and {"steps", "sampling"} & set(options.parts):
            bench.check_peers()
        for part in options.parts:
            PARTS[part](bench)
    except KeyboardInterrupt:
        interrupted = True
    shutil.rmtree(bench.scratch)
    write_report(bench.results, options.out / "report.md")
    if importlib.util.find_spec("matplotlib"):
        from .plot import write_plot

        write_plot(bench.results, options.out / "steps.png")
    print(f"\n{options.out / 'report.md'}")
    return 130 if interrupted else 1 if bench.results.failures() else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
