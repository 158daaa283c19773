#!/usr/bin/env python3
"""Checks that the simulator covers a CUDA library: its kernels decode, its imports are supplied, its kernels ran."""

import argparse
import ctypes
import json
import re
import subprocess
import sys
from pathlib import Path

SKIPPED = 77

CUDA_FUNCTION = re.compile(r"(__cuda|cuda|cublas|cudnn|nccl|curand|cufft|nvrtc|cu)[A-Z]\w*")
# These work in NVIDIA's own libraries with no GPU and no driver.
PASSED_THROUGH = re.compile(
    r"cudaGetError(Name|String)|ncclGetErrorString|cublasLtGet(StatusName|StatusString|Version|Property)"
    r"|cublasLt(MatmulDesc|MatrixLayout|MatmulPreference)(Create|Destroy|Init_internal|SetAttribute|GetAttribute)"
)


def run(*command: str) -> list[str]:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()


def symbols(binary: Path, which: str) -> set[str]:
    return {line.split()[-1].split("@")[0] for line in run("nm", "--dynamic", which, str(binary))}


def check_decodes(library: Path, simulator: Path) -> list[str]:
    """Decodes the PTX that the GPU in KINEMA_SIM_GPU would run."""
    runtime = ctypes.CDLL(str(simulator.resolve()), mode=ctypes.RTLD_GLOBAL)
    ctypes.CDLL(str(library.resolve()))
    decoded, failed = ctypes.c_int(), ctypes.c_int()
    runtime.kinema_sim_decode_all(ctypes.byref(decoded), ctypes.byref(failed))
    if failed.value:
        return [f"{failed.value} kernels do not decode; tests/simulator/README.md shows how to add an instruction"]
    return [] if decoded.value else [f"{library.name} registered no kernel; is it linked to the shared runtime?"]


def check_imports(library: Path, simulator: Path) -> list[str]:
    wanted = symbols(library, "--undefined-only") - symbols(simulator, "--defined-only")
    return [
        f"{name} is neither supplied by the simulator nor listed as passed through"
        for name in sorted(wanted)
        if CUDA_FUNCTION.fullmatch(name) and not PASSED_THROUGH.fullmatch(name)
    ]


def check_launched(library: Path, reports: Path) -> list[str]:
    if (reports / "hardware").exists():
        print("the tests ran on a real GPU, which keeps no count of launches")
        sys.exit(SKIPPED)
    registered: set[str] = set()
    launched: set[str] = set()
    for path in reports.glob("*.json"):
        report = json.loads(path.read_text())
        registered |= {kernel["name"] for kernel in report["registered"] if Path(kernel["binary"]).name == library.name}
        launched |= set(report["kernels"])
    if not registered:
        return [f"no report in {reports} lists a kernel of {library.name}"]
    idle = sorted(registered - launched)
    return [f"never launched: {name}" for name in run("c++filt", *idle)] if idle else []


def main() -> int:
    checks = {"decodes": check_decodes, "imports": check_imports, "launched": check_launched}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("library", type=Path, help="the shared object that holds the kernels")
    parser.add_argument("against", type=Path, help="libkinema_sim.so; for `launched`, a folder of its reports")
    arguments = parser.parse_args()
    problems = checks[arguments.check](arguments.library, arguments.against)
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
