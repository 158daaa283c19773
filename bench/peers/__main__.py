"""python -m peers COMMAND, with bench/ on PYTHONPATH. Each command prints one JSON object."""

import argparse
import json
import math
import sys
from pathlib import Path

import torch

from . import cases, kernels, timing
from .recipe import read_config

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


def parse() -> argparse.Namespace:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--device", type=torch.device, default="cpu")
    common.add_argument("--threads", type=int, default=0, help="by default one a core")
    common.add_argument("--compile", action="store_true", help="through torch.compile")
    parser = argparse.ArgumentParser(prog="python -m peers", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    check = commands.add_parser("check", parents=[common], help="replay the reference cases")
    check.add_argument("--models", nargs="+", choices=cases.CASES, default=list(cases.CASES))
    check.add_argument("--only", default="", help="the cases whose file name holds this text")

    bench = commands.add_parser("bench", parents=[common], help="time whole steps on random data")
    bench.add_argument("model", choices=timing.RECIPES)
    bench.add_argument("config", type=Path, help="every key, as `kinema-MODEL describe CONFIG --settled` prints them")
    bench.add_argument("--steps", type=int, default=5, help="to time, after a warm-up")
    bench.add_argument("--sampler", action="store_true", help="time the sampler instead")
    bench.add_argument("--give-up-above", type=float, default=math.inf, help="time no more after a step this long")

    ops = commands.add_parser("kernels", parents=[common], help="time PyTorch's op for each line of kinema-bench")
    ops.add_argument("listing", type=Path, help="what `kinema-bench --json` printed")
    commands.add_parser("memory", parents=[common], help="say how much of a GPU's memory is free")
    return parser.parse_args()


def main() -> int:
    args = parse()
    if args.threads > 0:
        torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = args.command == "bench"  # PyTorch's default; cases and single ops are exact
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)  # or attention with dropout is fp32 on a CPU
    if args.compile:
        torch._dynamo.config.recompile_limit = 64  # a region is compiled for each of its shapes

    if args.command == "check":
        verdicts: dict[str, list[str]] = {}
        for model in args.models:
            verdicts |= cases.check(model, args.device, args.compile, args.only)
        failures = [f"{name}: {fault}" for name, faults in verdicts.items() for fault in faults[:5]]
        if failures or not verdicts:
            sys.exit("\n".join(failures) or f"no case's name holds '{args.only}'")
        print(json.dumps({"passed": list(verdicts), "version": torch.__version__}))
        return 0

    if args.command == "memory":
        print(json.dumps({"free_bytes": torch.cuda.mem_get_info(args.device)[0]}))
        return 0

    if args.command == "kernels":
        listing = json.loads(args.listing.read_text())
        print(json.dumps(kernels.time_all(listing["kernels"], args.device, DTYPES[listing["precision"]])))
        return 0

    config, imported = read_config(args.config), timing.peak_resident_bytes()
    if config.train.precision not in DTYPES:
        sys.exit(f"expected train.precision fp32 or bf16, got {config.train.precision}")
    recipe = timing.RECIPES[args.model](config, args.device, DTYPES[config.train.precision])
    if args.sampler:
        figures = timing.time_sampler(recipe, args.compile, max(args.steps, 1))
    else:
        figures = timing.time_steps(recipe, args.compile, args.steps, args.give_up_above)
    print(json.dumps(figures | {"imported_bytes": imported, "threads": torch.get_num_threads()}))
    return 0


if __name__ == "__main__":
    sys.exit(main())
