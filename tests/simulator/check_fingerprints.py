#!/usr/bin/env python3
"""Holds the machine code that NVRTC makes for an H100 to what a memory-bound kernel needs to reach its bandwidth.

The rule was fitted to timings of prototypes on an H100 SXM, where 228 of the 242 variants that kept it reached 90%.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from check_disassembly import output_of, short_name

MOST_INSTRUCTIONS, MOST_SPECIAL = 120, 16  # for each 16 bytes moved
LEAST_IN_FLIGHT, LEAST_WARPS = 32 << 10, 16  # on a multiprocessor
MARGIN = 1.1  # over a prototype's instructions


@dataclass(frozen=True)
class Instruction:
    address: int
    opcode: str
    operands: str

    def bytes_loaded(self) -> int:
        if not self.opcode.startswith("LDG."):
            return 0
        bits = re.search(r"\.[US]?(8|16|64|128)\b", self.opcode)
        return int(bits[1]) // 8 if bits else 4

    def registers(self) -> list[int]:
        return [int(number) for number in re.findall(r"\bR(\d+)", self.operands)]


@dataclass(frozen=True)
class Kernel:
    name: str
    threads: int
    registers: int
    shared_bytes: int
    stack_bytes: int
    code: Sequence[Instruction]

    def warps(self) -> int:
        """Of the blocks that an H100's multiprocessor holds. Each of its quarters gives registers in units of 256."""
        own = -(-self.threads // 32)
        by_registers = 4 * (16384 // (-(-self.registers // 8) * 256))
        return own * min(32, min(64, by_registers) // own, (228 << 10) // (self.shared_bytes + 1024))

    def one_pass(self) -> list[Instruction]:
        """Its longest loop that fetches packs, or else what is in no loop, up to the slow paths after its last exit."""
        loops = [
            [each for each in self.code if int(target[1], 16) <= each.address <= branch.address]
            for branch in self.code
            if branch.opcode == "BRA" and (target := re.search(r"0x(\w+)$", branch.operands))
        ]
        end = max(i for i, each in enumerate(self.code) if each.opcode == "EXIT")
        fetching = (loop for loop in loops if any(each.bytes_loaded() == 16 for each in loop))
        looped = {each for loop in loops for each in loop}
        return max(fetching, key=len, default=[each for each in self.code[: end + 1] if each not in looped])

    def bytes_requested(self, least: int) -> int:
        """By a thread in one pass, in loads of at least so many bytes, before it first waits for one."""
        total = 0
        pending: set[int] = set()
        for each in self.one_pass():
            if pending.intersection(each.registers()):
                break
            if (size := each.bytes_loaded()) >= least:
                total += size
                pending.update(range(each.registers()[0], each.registers()[0] + -(-size // 4)))
        return total


@dataclass(frozen=True)
class Fingerprint:
    """In `kernel`, a regular expression, T stands for each of the 16-bit types."""

    title: str
    kernel: str
    packs: int  # that a thread takes in one pass
    read: int  # bytes, for each pack
    written: int
    prototype: tuple[int, int] | None = None  # its instructions for a pack, and its warps on a multiprocessor
    access: int = 16  # the bytes of its smallest fetch


def mapped(function: int, *inputs: str) -> str:
    return rf"flat_kernel<Map<{function}, \d, Packs<T, true>, " + ", ".join(inputs)


DENSE, STRIDED, NONE = "Packs<T, true>", "Packs<T, false>", "Single<Absent>"
FINGERPRINTS = [
    Fingerprint("GELU", mapped(28, DENSE, NONE), 1, 16, 16, (145, 64)),
    Fingerprint("its backward", mapped(29, DENSE, DENSE), 1, 32, 16, (172, 64)),
    Fingerprint("GEGLU", mapped(34, STRIDED, STRIDED), 1, 32, 16, (167, 64)),
    Fingerprint("its backward", "flat_kernel<GatedGradient<Geglu, T", 1, 48, 32),
    Fingerprint("GELU by tanh", mapped(35, DENSE, NONE), 1, 16, 16),
    Fingerprint("its backward", mapped(36, DENSE, DENSE), 1, 32, 16),
    Fingerprint("SiLU, and GELU by sigmoid", mapped(24, DENSE, NONE), 1, 16, 16),
    Fingerprint("their backward", mapped(25, DENSE, DENSE), 1, 32, 16),
    Fingerprint("points less their centre", "element_kernel<MapElements<2, 3, float, T, float", 8, 6, 4, access=2),
    Fingerprint("dropout", "flat_kernel<Dropped<PackDropout, T, T, Absent", 1, 16, 16),
    Fingerprint("layer norm of 320", "row_norm_kernel<Team<320, .* T, T, T, Absent", 3, 16, 16, (110, 36)),
    Fingerprint("layer norm of 512", "row_norm_kernel<Team<512, .* T, T, T, Absent", 4, 16, 16, (96, 32)),
    Fingerprint("layer norm of 640", "row_norm_kernel<Team<640, .* T, T, T, Absent", 3, 16, 16, (112, 36)),
    Fingerprint("layer norm of 1280", "row_norm_kernel<Team<1280, .* T, T, T, Absent", 3, 16, 16, (118, 36)),
    Fingerprint(
        "backward of 512", "row_norm_backward_kernel<Team<512, .* T, Absent, T, T, Absent", 4, 32, 16, (161, 16)
    ),
    Fingerprint(
        "stream, dropout and norm", "row_norm_kernel<Team<512, .*PackDropout.* T, float, T, float", 2, 48, 48, (225, 32)
    ),
    Fingerprint(
        "their backward",
        "row_norm_backward_kernel<Team<512, .*PackDropout.* float, T, T, float, float",
        1,
        80,
        48,
        (279, 16),
    ),
    Fingerprint("column sums of 1024", "strip_kernel<ColumnSums<.*, T, false>, 1024", 8, 16, 0, (18, 32)),
    Fingerprint("sum of 7 splits", "flat_kernel<SumOfRows<float, float, Absent, 7", 1, 224, 32, (96, 48)),
    Fingerprint("moments of 320", "strip_kernel<Moments<T>, 320", 8, 16, 0, (34, 24)),
    Fingerprint("group norm and SiLU", "strip_kernel<GroupNorm<T, T, true>, 320", 4, 16, 16, (73, 15)),
    Fingerprint("batch norm's sums", "strip_kernel<BatchSums<T, T, true>, 240", 4, 32, 0),
    Fingerprint("depthwise 3x3", "depthwise_run_kernel<Runs<264, 3, 3>, false, T, T, Absent", 4, 16, 16),
    Fingerprint("its filter's gradient", "depthwise_taps_kernel<Runs<264, 3, 3>, T, T", 4, 32, 0),
]


def name_of(symbol: str) -> str:
    return short_name(output_of("c++filt", symbol)).replace(" >", ">")


def parse(resources: str, listing: str, threads: int) -> Kernel:
    """Reads what `cuobjdump -res-usage` and `cuobjdump -sass` print of one kernel."""
    ((symbol, *usage),) = re.findall(r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+)", resources)
    registers, stack_bytes, shared_bytes = map(int, usage)
    lines = re.findall(r"^\s*/\*([0-9a-f]+)\*/\s+(?:@\S+\s+)?([\w.]+) *([^;]*?) *;", listing, re.MULTILINE)
    code = [Instruction(int(address, 16), opcode, operands) for address, opcode, operands in lines]
    return Kernel(name_of(symbol), threads, registers, shared_bytes, stack_bytes, code)


def read_kernel(cubin: Path) -> Kernel:
    (threads,) = re.findall(rb"\.maxntid (\d+)", cubin.read_bytes())
    return parse(output_of("cuobjdump", "-res-usage", cubin), output_of("cuobjdump", "-sass", cubin), int(threads))


def judge(kernel: Kernel, wanted: Fingerprint) -> list[str]:
    code, warps = kernel.one_pass(), kernel.warps()
    instructions = len(code) / wanted.packs
    special = sum(each.opcode.startswith("MUFU") for each in code) / wanted.packs
    chunks = (wanted.read + wanted.written) / 16
    in_flight = min(kernel.bytes_requested(wanted.access), wanted.packs * wanted.read) * 32 * warps
    print(
        f"{wanted.title:26} {instructions:4.0f} instructions a pack, {kernel.registers:3} registers, {warps} warps,"
        f" {in_flight >> 10:3} KiB in flight; prototype {wanted.prototype}"
    )
    most, fewest = wanted.prototype or (instructions, warps)
    faults = {
        f"{instructions / chunks:.0f} instructions for 16 bytes": instructions > MOST_INSTRUCTIONS * chunks,
        f"{special / chunks:.0f} special instructions for 16 bytes": special > MOST_SPECIAL * chunks,
        f"{in_flight} bytes in flight": in_flight < LEAST_IN_FLIGHT,
        f"{warps} warps": warps < LEAST_WARPS,
        f"{kernel.stack_bytes} bytes of stack": kernel.stack_bytes > 0,
        f"{instructions:.0f} instructions to its prototype's {most}": instructions > MARGIN * most,
        f"{warps} warps to its prototype's {fewest}": MARGIN * warps < fewest,
    }
    return [f"{kernel.name} has {fault}" for fault, is_found in faults.items() if is_found]


def find_problems(cubins: Sequence[Path]) -> list[str]:
    problems = []
    names = {cubin: name_of(cubin.read_bytes().split(b"\n")[-2].decode()) for cubin in cubins}
    for element in ("BFloat16", "Float16"):
        print(element)
        for wanted in FINGERPRINTS:
            pattern = re.sub(r"\bT\b", element, wanted.kernel)
            matched = [cubin for cubin in cubins if re.match(pattern, names[cubin])]
            if not matched:
                problems.append(f"no kernel matches {pattern}")
            for cubin in matched:
                problems += judge(read_kernel(cubin), wanted)
    return problems


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test", type=Path, help="specialised_test, which has the kernels compiled")
    parser.add_argument("simulator", type=Path, help="libkinema_sim.so")
    parser.add_argument("tools", type=Path, help="the folder of cuobjdump and nvdisasm")
    arguments = parser.parse_args()
    os.environ["PATH"] = f"{arguments.tools}{os.pathsep}{os.environ['PATH']}"  # cuobjdump runs nvdisasm
    with tempfile.TemporaryDirectory() as cache:
        on_gpu = [Path(__file__).with_name("on-gpu"), arguments.simulator]
        settings = {"KINEMA_SIM_GPU": "h100", "KINEMA_TEST_DEVICE": "cuda", "XDG_CACHE_HOME": cache}
        test = [arguments.test, "--gtest_filter=Published/*16/*", "--gtest_brief=1"]
        subprocess.run(on_gpu + test, check=True, env=os.environ | settings)
        problems = find_problems(list(Path(cache).rglob("*.cubin")))
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
