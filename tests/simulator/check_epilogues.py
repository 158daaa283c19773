#!/usr/bin/env python3
"""Holds the machine code of the products that have chains for epilogues to that of their prototype."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from check_fingerprints import MARGIN, Instruction, Kernel, read_kernel

SLICE = 56  # the prototype's instructions for the eight products of a slice
FORWARD, BACKWARD = "true, 1, true, true, 8", "false, 1, false, false"


@dataclass(frozen=True)
class Epilogue:
    title: str
    roles: str
    functions: tuple[int, ...]
    prototype: int | None = None  # its instructions for 16 elements of the product

    def pattern(self, element: str) -> str:
        steps = ".*".join(rf"Step<\d+, {function}," for function in self.functions)
        return f"chained_gemm_kernel<ProductRoles<{element}, {self.roles}.*{steps}"


EPILOGUES = [
    Epilogue("GELU", FORWARD, (28,), 272),
    Epilogue("GELU by sigmoid", FORWARD, (24,), 174),
    Epilogue("by tanh, and dropout", FORWARD, (35, -1), 391),
    Epilogue("GEGLU", "true, 2, true, false, 8", (34,), 182),  # with the same erf; 134 with a rougher one
    # The prototypes of these do less: they read a slope that was saved, and do not round the branch.
    Epilogue("backward, by eight", BACKWARD + ", 8", (-1, 36)),
    Epilogue("backward, by four", BACKWARD + ", 4", (-1, 36)),
    Epilogue("gate and residual", "true, 1, true, false, 4", (-1, 3, 1)),
]


def count(code: list[Instruction], opcode: str) -> int:
    return sum(each.opcode.startswith(opcode) for each in code)


def innermost(kernel: Kernel, opcode: str) -> list[Instruction]:
    return min((loop for loop in kernel.loops() if count(loop, opcode) > 0), key=len)


def judge(kernel: Kernel, wanted: Epilogue) -> list[str]:
    multiplying, finishing = innermost(kernel, "HGMMA"), innermost(kernel, "LDS.128")
    instructions = 2 * len(finishing) / count(finishing, "LDS.128")
    print(
        f"{wanted.title:22} {instructions:4.0f} instructions for 16 elements, {len(multiplying)} for a slice;"
        f" prototype {wanted.prototype}, {SLICE}"
    )
    most = wanted.prototype or instructions
    faults = {
        f"{instructions:.0f} instructions to its prototype's {most}": instructions > MARGIN * most,
        f"{len(multiplying)} instructions for a slice": len(multiplying) > MARGIN * SLICE,
        "products that wait for each other": count(multiplying, "WARPGROUP.DEPBAR") != 1,
        f"{kernel.registers} registers for its roles to share": kernel.registers != 65536 // kernel.threads // 8 * 8,
        f"{kernel.stack_bytes} bytes of stack": kernel.stack_bytes > 0,
    }
    return [f"{kernel.name} has {fault}" for fault, is_found in faults.items() if is_found]


def find_problems(kernels: list[Kernel]) -> list[str]:
    problems = []
    for element in ("BFloat16", "Float16"):
        print(element)
        for wanted in EPILOGUES:
            matched = [kernel for kernel in kernels if re.match(wanted.pattern(element), kernel.name)]
            if not matched:
                problems.append(f"no kernel matches {wanted.pattern(element)}")
            for kernel in matched:
                problems += judge(kernel, wanted)
    return problems


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test", type=Path, help="epilogues_test, which has the kernels compiled")
    parser.add_argument("simulator", type=Path, help="libkinema_sim.so")
    parser.add_argument("tools", type=Path, help="the folder of cuobjdump and nvdisasm")
    arguments = parser.parse_args()
    os.environ["PATH"] = f"{arguments.tools}{os.pathsep}{os.environ['PATH']}"  # cuobjdump runs nvdisasm
    with tempfile.TemporaryDirectory() as cache:
        on_gpu = [Path(__file__).with_name("on-gpu"), arguments.simulator]
        settings = {"KINEMA_SIM_GPU": "h100", "KINEMA_TEST_DEVICE": "cuda", "KINEMA_CUDA_JIT": "always"}
        test = [arguments.test, "--gtest_filter=*.Published*", "--gtest_brief=1"]
        subprocess.run(on_gpu + test, check=True, env=os.environ | settings | {"XDG_CACHE_HOME": cache})
        cubins = [cubin for cubin in Path(cache).rglob("*.cubin") if b"chained_gemm_kernel" in cubin.read_bytes()]
        problems = find_problems([read_kernel(cubin) for cubin in cubins])
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
