#!/usr/bin/env python3
"""Holds the machine code of the published prior's sampler to that of its prototype, which an H100 timed."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from check_disassembly import output_of
from check_fingerprints import MARGIN, Kernel, parse

MOST_BEFORE_FETCH = 6  # instructions between the wait and the first load


@dataclass(frozen=True)
class Prototype:
    kernel: str
    threads: int
    blocks: int  # that a multiprocessor's registers hold
    instructions: int  # after the wait
    products: int
    stack_bytes: int = 0


PROTOTYPES = [
    Prototype("skinny_gemm_kernel<SkinnyTile<512, 8, 1, 1>, true", 256, 4, 207, 4),
    Prototype("skinny_gemm_kernel<SkinnyTile<512, 8, 4, 1>, true", 256, 2, 227, 16),
    Prototype("skinny_gemm_kernel<SkinnyTile<512, 8, 1, 1>, false", 256, 6, 80, 4),
    Prototype("skinny_gemm_kernel<SkinnyTile<2048, 8, 1, 1>, false", 256, 2, 106, 16),
    Prototype("cached_attention_kernel<BFloat16, 128, 4>", 416, 1, 246, 20),
    Prototype("cached_attention_kernel<BFloat16, 128, 1>", 416, 2, 399, 32, 8),
]


def judge(kernel: Kernel, wanted: Prototype) -> list[str]:
    """Attention waits in two places: for the newest key, and for the others, after which all warps meet."""
    code = kernel.fast_path()
    waits = [i for i, each in enumerate(code) if each.opcode == "ACQBULK"]
    first_product = next(i for i, each in enumerate(code) if each.opcode.startswith("HMMA"))
    late = code[max(i for i in waits if i < first_product) + 1 :]
    products = sum(each.opcode.startswith("HMMA") for each in late)
    delay = next(i for i, each in enumerate(late) if each.bytes_loaded())
    blocks = 65536 // (wanted.threads * -(-kernel.registers // 8) * 8)
    print(
        f"{kernel.name}: {len(late)} instructions after the wait, the first fetch after {delay},"
        f" {kernel.registers} registers, {blocks} blocks; prototype {wanted.instructions}, {wanted.blocks}"
    )
    faults = {
        f"{len(late)} instructions to its prototype's {wanted.instructions}": len(late) > MARGIN * wanted.instructions,
        f"{products} products to its prototype's {wanted.products}": products != wanted.products,
        f"{delay} instructions before its first fetch": delay > MOST_BEFORE_FETCH,
        f"{blocks} blocks to its prototype's {wanted.blocks}": blocks < wanted.blocks,
        f"{kernel.stack_bytes} bytes of stack": kernel.stack_bytes > wanted.stack_bytes,
    }
    return [f"{kernel.name} has {fault}" for fault, is_found in faults.items() if is_found]


def find_problems(kernels: list[Kernel]) -> list[str]:
    problems = []
    for wanted in PROTOTYPES:
        matched = [kernel for kernel in kernels if re.match(wanted.kernel, kernel.name)]
        if not matched:
            problems.append(f"no kernel matches {wanted.kernel}")
        for kernel in matched:
            problems += judge(kernel, wanted)
    return problems


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test", type=Path, help="models_test, which has the kernels compiled and counts their launches")
    parser.add_argument("simulator", type=Path, help="libkinema_sim.so")
    parser.add_argument("tools", type=Path, help="the folder of cuobjdump and nvdisasm")
    arguments = parser.parse_args()
    os.environ["PATH"] = f"{arguments.tools}{os.pathsep}{os.environ['PATH']}"  # cuobjdump runs nvdisasm
    with tempfile.TemporaryDirectory() as cache:
        settings = {
            "LD_PRELOAD": str(arguments.simulator),
            "KINEMA_SIM_GPU": "h100",
            "KINEMA_SIM_ENDS_ONLY": "1",
            "KINEMA_SIM_SKIP": "all",
            "KINEMA_TEST_DEVICE": "cuda",
            "KINEMA_CUDA_CUDNN": "off",
            "KINEMA_CUDA_AUTOTUNE": "off",
            "XDG_CACHE_HOME": cache,
        }
        subprocess.run([arguments.test, "--gtest_filter=PublishedPrior.*"], check=True, env=os.environ | settings)
        cubins = [cubin for cubin in Path(cache).rglob("*.cubin") if b"griddepcontrol" in cubin.read_bytes()]
        listings = [
            (output_of("cuobjdump", "-res-usage", each), output_of("cuobjdump", "-sass", each)) for each in cubins
        ]
    problems = find_problems([parse(resources, listing, threads=0) for resources, listing in listings])
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
