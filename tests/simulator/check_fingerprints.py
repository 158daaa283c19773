#!/usr/bin/env python3
"""Holds memory-bound kernels' machine code for an H100 to what they need to reach its bandwidth.

The rule was fitted to timings of prototypes on an H100 SXM, where 228 of the 242 variants that kept it reached 90%.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from check_disassembly import ASYNC_COPY, output_of, short_name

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

    def loops(self) -> list[list[Instruction]]:
        loops = (
            [each for each in self.code if int(target[1], 16) <= each.address <= branch.address]
            for branch in self.fast_path()
            if branch.opcode == "BRA" and (target := re.search(r"0x(\w+)$", branch.operands))
        )
        return [loop for loop in loops if loop]

    def fetching_loops(self) -> list[list[Instruction]]:
        return [loop for loop in self.loops() if any(each.bytes_loaded() == 16 for each in loop)]

    def fast_path(self) -> Sequence[Instruction]:
        """The slow paths come after its last exit."""
        return self.code[: max(i for i, each in enumerate(self.code) if each.opcode == "EXIT") + 1]

    def one_pass(self) -> list[Instruction]:
        """Its longest loop that fetches packs, or else what is in no loop."""
        looped = {each for loop in self.loops() for each in loop}
        return max(self.fetching_loops(), key=len, default=[each for each in self.fast_path() if each not in looped])


def bytes_requested(code: Sequence[Instruction], least: int) -> int:
    """By a thread, in loads of at least so many bytes, before it first waits for one."""
    total = 0
    pending: set[int] = set()
    for each in code:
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


@dataclass(frozen=True)
class Prebuilt:
    """A kernel that nvcc compiled, whose instructions are counted from start to end at one published shape."""

    title: str
    kernel: str
    threads: int
    read: float  # bytes, by a thread
    written: float
    trips: Sequence[float] = ()  # a thread's, in all, through each loop that fetches no packs, in the order they begin
    staged: int = 0  # bytes of shared memory, into which a block requests all that it reads before it waits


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
    Fingerprint("a cast", r"flat_kernel<Map<0, 1, Packs<T, true>, Packs<float, true>", 1, 32, 16),
    Fingerprint("a sum", mapped(1, DENSE, DENSE), 1, 32, 16),
    Fingerprint("a gate", r"flat_kernel<Map<3, 2, Packs<float, true>, Packs<T, true>, Packs<float, false>", 1, 16, 32),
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
    Fingerprint("stream and norm of 1024", "row_norm_kernel<Team<1024, .* T, float, T, float", 2, 48, 48),
    Fingerprint("their backward", "row_norm_backward_kernel<Team<1024, .* float, T, T, float, float", 1, 80, 48),
    Fingerprint("stream and norm of 384", "row_norm_kernel<Team<384, .* T, float, T, float", 2, 48, 48),
    Fingerprint("their backward", "row_norm_backward_kernel<Team<384, .* float, T, T, float, float", 1, 80, 48),
    Fingerprint("RMS norm of 256 and skip", "row_norm_kernel<Team<256, .* T, T, Absent, float", 2, 48, 32),
    Fingerprint("GELU and dropout", r"flat_kernel<Fused<1, .*Step<16, 35, .*Step<17, -1, 16, 16, 16, T", 1, 16, 16),
    Fingerprint("their backward and sums", r"strip_kernel<FusedSums<.*Step<17, 36, .* T, Packs.*, 4096", 4, 32, 16),
    Fingerprint("GELU's backward and sums", r"strip_kernel<FusedSums<.*Step<16, 29, .* T, Packs.*, 2048", 4, 32, 16),
    Fingerprint("gate, dropout and norm", r"row_norm_kernel<Team<1024, .*false, true, T, .*ChainBefore", 2, 48, 64),
    Fingerprint("their backward", r"row_norm_backward_kernel<Team<1024, .* T, float, float, ChainAfter", 1, 96, 48),
    Fingerprint("column sums of 1024", "strip_kernel<ColumnSums<.*, T, false>, 1024", 8, 16, 0, (18, 32)),
    Fingerprint("sum of 7 splits", "flat_kernel<SumOfRows<float, float, Absent, 7", 1, 224, 32, (96, 48)),
    Fingerprint("moments of 320", "strip_kernel<Moments<T>, 320", 8, 16, 0, (34, 24)),
    Fingerprint("group norm and SiLU", "strip_kernel<GroupNorm<T, T, true>, 320", 4, 16, 16, (73, 15)),
    Fingerprint("batch norm's sums", "strip_kernel<BatchSums<T, T, true>, 240", 4, 32, 0),
    Fingerprint("batch norm and ReLU", "strip_kernel<BatchNorm<T, T, Absent, true>, 240", 4, 16, 16),
    Fingerprint("their backward", "strip_kernel<BatchGradient<T, T, T, Absent, true>, 240", 4, 32, 16),
    Fingerprint(
        "unshuffle and shortcut",
        "flat_kernel<Regrouped<Coarse<T, 128>, Fine<T, 128>, Fine<T, 256>",
        1,
        48,
        16,
        access=4,
    ),
    Fingerprint(
        "the shortcut's gradient",
        "element_kernel<Regrouped<Fine<T, 256>, NoSlots<256>, Coarse<T, 128>",
        4,
        8,
        16,
        access=4,
    ),
    Fingerprint(
        "shuffle and shortcut", "flat_kernel<Regrouped<Fine<float, 256>, Coarse<T, 256>, Coarse<float, 128>", 1, 32, 32
    ),
    Fingerprint(
        "the shuffle's gradient",
        "flat_kernel<Regrouped<Coarse<T, 256>, NoSlots<256>, Fine<float, 256>",
        1,
        32,
        16,
        access=8,
    ),
    Fingerprint("pooling 2x2", "flat_kernel<MaxPool<T, 2, 2", 1, 64, 24),
    Fingerprint("pooling 3x3", "flat_kernel<MaxPool<T, 3, 3", 1, 64, 24),
    Fingerprint("depthwise 3x3", "depthwise_run_kernel<Runs<264, 3, 3>, false, T, T, Absent", 4, 16, 16),
    Fingerprint("its filter's gradient", "depthwise_taps_kernel<Runs<264, 3, 3>, T, T", 4, 32, 0),
]

# GENMO's body has 563 vertices, 55 joints and 3,025 weights, and 64 threads share one. DC-AE's heads have 64 rows.
POINTS, TRANSFORMS = 563 * 12 / 64, 55 * 48 / 64  # a thread's bytes
VERTICES, WEIGHTS = 563 / 64, 3025 / 64
PREBUILT = [
    Prebuilt("AdamW", "adam_kernel", 256, 128, 112),
    Prebuilt("linear attention", "linear_attention_mma_kernel<T>", 64, 192, 64, [16]),
    Prebuilt("its backward", "linear_attention_backward_mma_kernel<T>", 64, 256, 192, [16, 16]),
    Prebuilt(
        "skinning",
        "staged_skin_kernel",
        256,
        POINTS + TRANSFORMS,
        POINTS,
        [TRANSFORMS / 16, POINTS / 16, VERTICES, WEIGHTS, POINTS / 16],
        staged=round(256 * (POINTS + TRANSFORMS)),
    ),
    Prebuilt("attention to 20 keys", "few_keys_forward_kernel<T>", 128, 64, 64),
    Prebuilt("backward of 14 queries", "few_queries_backward_kernel<T>", 128, 128, 128),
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


def read_prebuilt(library: Path, resources: str, symbol: str, threads: int) -> Kernel:
    listing = subprocess.run(
        ["cuobjdump", "-arch", "sm_90a", "-sass", "-fun", symbol, library], check=True, capture_output=True, text=True
    ).stdout
    return parse(re.findall(rf"Function {symbol}:\s+.*", resources)[0], listing, threads)


def break_rule(kernel: Kernel, instructions: float, special: float, in_flight: int) -> dict[str, bool]:
    """Instructions are for each 16 bytes moved."""
    return {
        f"{instructions:.0f} instructions for 16 bytes": instructions > MOST_INSTRUCTIONS,
        f"{special:.0f} special instructions for 16 bytes": special > MOST_SPECIAL,
        f"{in_flight} bytes in flight": in_flight < LEAST_IN_FLIGHT,
        f"{kernel.warps()} warps": kernel.warps() < LEAST_WARPS,
        f"{kernel.stack_bytes} bytes of stack": kernel.stack_bytes > 0,
    }


def judge(kernel: Kernel, wanted: Fingerprint) -> list[str]:
    code, warps = kernel.one_pass(), kernel.warps()
    instructions = len(code) / wanted.packs
    special = sum(each.opcode.startswith("MUFU") for each in code) / wanted.packs
    chunks = (wanted.read + wanted.written) / 16
    in_flight = min(bytes_requested(code, wanted.access), wanted.packs * wanted.read) * 32 * warps
    print(
        f"{wanted.title:26} {instructions:4.0f} instructions a pack, {kernel.registers:3} registers, {warps} warps,"
        f" {in_flight >> 10:3} KiB in flight; prototype {wanted.prototype}"
    )
    most, fewest = wanted.prototype or (instructions, warps)
    faults = break_rule(kernel, instructions / chunks, special / chunks, in_flight) | {
        f"{instructions:.0f} instructions to its prototype's {most}": instructions > MARGIN * most,
        f"{warps} warps to its prototype's {fewest}": MARGIN * warps < fewest,
    }
    return [f"{kernel.name} has {fault}" for fault, is_found in faults.items() if is_found]


def judge_prebuilt(kernel: Kernel, wanted: Prebuilt) -> list[str]:
    """A loop that fetches packs is counted once, with its bytes, and each must have enough in flight."""
    kernel = replace(kernel, shared_bytes=kernel.shared_bytes + wanted.staged)
    fetching = kernel.fetching_loops()
    others = sorted((loop for loop in kernel.loops() if loop not in fetching), key=lambda loop: loop[0].address)
    if len(others) != len(wanted.trips):
        return [f"{kernel.name} has {len(others)} loops to count, and trips for {len(wanted.trips)}"]
    runs = dict.fromkeys(kernel.fast_path(), 1.0)
    for loop, trips in zip(others, wanted.trips, strict=True):
        runs |= dict.fromkeys(loop, trips)
    chunks = (wanted.read + wanted.written) / 16
    if wanted.staged and any(re.fullmatch(ASYNC_COPY, each.opcode) for each in runs):
        requested = wanted.read
    else:
        requested = min(bytes_requested(code, 16) for code in fetching or [kernel.one_pass()])
    instructions, in_flight = sum(runs.values()) / chunks, int(min(requested, wanted.read) * 32 * kernel.warps())
    special = sum(count for each, count in runs.items() if each.opcode.startswith("MUFU")) / chunks
    print(
        f"{wanted.title:26} {instructions:4.0f} for each 16 bytes,   {kernel.registers:3} registers,"
        f" {kernel.warps()} warps, {in_flight >> 10:3} KiB in flight"
    )
    faults = break_rule(kernel, instructions, special, in_flight)
    return [f"{kernel.name} has {fault}" for fault, is_found in faults.items() if is_found]


def find_prebuilt_problems(library: Path) -> list[str]:
    resources = output_of("cuobjdump", "-arch", "sm_90a", "-res-usage", library)
    symbols = re.findall(r"Function (\S+):", resources)
    names = dict(zip(symbols, map(short_name, output_of("c++filt", *symbols).splitlines()), strict=True))
    problems = []
    for wanted in PREBUILT:
        matched = [
            symbol for symbol in symbols if re.fullmatch(wanted.kernel.replace("<T>", "<B?Float16>"), names[symbol])
        ]
        if not matched:
            problems.append(f"no kernel matches {wanted.kernel}")
        for symbol in matched:
            problems += judge_prebuilt(read_prebuilt(library, resources, symbol, wanted.threads), wanted)
    return problems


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
    parser.add_argument("library", type=Path, help="libkinema_cuda.so")
    parser.add_argument("tools", type=Path, help="the folder of cuobjdump and nvdisasm")
    arguments = parser.parse_args()
    os.environ["PATH"] = f"{arguments.tools}{os.pathsep}{os.environ['PATH']}"  # cuobjdump runs nvdisasm
    with tempfile.TemporaryDirectory() as cache:
        on_gpu = [Path(__file__).with_name("on-gpu"), arguments.simulator]
        settings = {"KINEMA_SIM_GPU": "h100", "KINEMA_TEST_DEVICE": "cuda", "XDG_CACHE_HOME": cache}
        test = [arguments.test, "--gtest_filter=Published/*16/*", "--gtest_brief=1"]
        subprocess.run(on_gpu + test, check=True, env=os.environ | settings)
        problems = find_problems(list(Path(cache).rglob("*.cubin")))
    problems += find_prebuilt_problems(arguments.library)
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
