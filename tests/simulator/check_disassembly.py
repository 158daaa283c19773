#!/usr/bin/env python3
"""Checks that a CUDA library's machine code has the instructions that its kernels were written for, and no spills."""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Kernel:
    name: str  # without namespaces or parameters
    registers: int
    stack_bytes: int
    opcodes: frozenset[str]  # with their modifiers
    is_serialised: bool  # each wgmma is waited for before the next, as ptxas arranges where it is short of registers

    def has(self, opcode: str) -> bool:
        return any(re.fullmatch(opcode, own) for own in self.opcodes)


@dataclass(frozen=True)
class Rule:
    """Each string is a regular expression. A kernel's name must start with `kernels`."""

    kernels: str
    needs: Sequence[str] = ()
    forbids: Sequence[str] = ()
    may_use_stack: bool = False


MMA = r"HMMA\..*"
ASYNC_COPY = r"LDGSTS\..*\b128\b.*"
WGMMA = r"HGMMA\..*"
TENSOR_COPY = r"UTMALDG\..*"
WIDE_LOAD = r"LDG\..*\b128\b.*"
WIDE_STORE = r"STG\..*\b128\b.*"
STACK_ACCESS = r"(LDL|STL)\b.*"

RULES = [
    *(
        Rule(rf"{name}_kernel<{element}\b", needs=[MMA, ASYNC_COPY])
        for name in ("attention_forward", "attention_dq", "attention_dkv", "nearest_code")
        for element in ("BFloat16", "Float16")
    ),
    *(
        Rule(rf"{name}_kernel<float\b", needs=["FFMA", ASYNC_COPY], forbids=[MMA])
        for name in ("attention_forward", "attention_dq", "attention_dkv", "nearest_code")
    ),
    # Matrix products, convolutions, and the gradients of their filters.
    *(
        rule
        for sources in ("MatrixSource<.*>, MatrixSource", "PatchSource", "MatrixSource<.*>, PatchSource")
        for rule in (
            Rule(rf"product_kernel<TensorCores<[^>]*>, {sources}", needs=[MMA, ASYNC_COPY, WIDE_STORE]),
            Rule(rf"product_kernel<CudaCores, {sources}", needs=["FFMA", ASYNC_COPY, WIDE_STORE], forbids=[MMA]),
        )
    ),
    Rule("attention_(forward|dq|dkv)_kernel", needs=[WIDE_STORE]),
    Rule("short_attention_(forward|backward)_kernel<Warps<", needs=[MMA, ASYNC_COPY, WIDE_STORE]),
    *(
        Rule(f"{name}_kernel", needs=[WIDE_LOAD, WIDE_STORE])
        for name in (
            "adam",
            "batch_norm",
            "batch_norm_backward",
            "cross_entropy_backward",
            "depthwise",
            "depthwise_filter",
            "dropout",
            "finish_moments",
            "gated_backward",
            "group_norm",
            "group_norm_backward",
            "layer_norm",
            "layer_norm_backward",
            "linear_attention",
            "linear_attention_backward",
            "max_pool",
            "max_pool_backward",
            "move_rows",
            "pointwise_packs",
            "qk_norm",
            "qk_norm_backward",
            "regroup",
            "transpose",
            "write_totals",
        )
    ),
    Rule("linear_attention_(backward_)?mma_kernel", needs=[MMA, WIDE_LOAD, WIDE_STORE]),
    Rule("few_(keys_forward|queries_backward)_kernel", needs=[MMA, WIDE_LOAD, WIDE_STORE]),
    Rule("staged_(chain|skin)_(backward_)?kernel", needs=[ASYNC_COPY, WIDE_STORE]),
    Rule("sum_(runs|segments)_kernel<Pack>", needs=[WIDE_LOAD, WIDE_STORE]),
    Rule("attention_sum_splits_kernel", needs=[WIDE_LOAD, WIDE_STORE]),
    *(
        Rule(f"{name}_kernel", needs=[WIDE_LOAD])
        for name in (
            "attention_decode",
            "batch_norm_sums",
            "code_norms",
            "cross_entropy",
            "group_norm_sums",
            "sum_columns",
            "sum_moments",
            "sum_rows",
        )
    ),
    Rule("fp8_(convert|settle)_kernel", needs=[WIDE_LOAD]),
    Rule("extreme_kernel<float>", needs=[WIDE_LOAD]),
    Rule("unfold_kernel", needs=[WIDE_STORE]),
    # The stack is for the cosine's reduction of large arguments.
    Rule("random_fill_kernel", needs=[WIDE_STORE], may_use_stack=True),
    Rule("random_integers_kernel"),
    # These move an element at a time: other types and strides; small tables; a few numbers for each joint or vertex.
    Rule("(pointwise_elements|sum_elements|gemm_f64)_kernel|(extreme|sum_runs|sum_segments)_kernel<(double|long)>"),
    Rule("(arrange_filter|attention_merge|frontal|polar|pool_groups|random_rows|sample)_kernel"),
    Rule("(rank_entries|scan_batches|scan_rows|place_entries)_kernel"),
    Rule("(iota|scan_lines|sort_keys|merge_runs|gather_elements|scatter_elements|special)_kernel"),
    Rule("body_kernel|chain_kernel|fp8_sample_kernel"),
]

HOPPER_RULES = [
    *(
        Rule(rf"hopper_{name}_kernel<{element}\b", needs=[WGMMA, TENSOR_COPY, r"USETMAXREG\..*"], forbids=[MMA])
        for name in ("attention_forward", "attention_dq", "attention_dkv", "conv", "nearest_code")
        for element in ("BFloat16", "Float16")
    ),
    Rule("hopper_conv_kernel", needs=[r"UTMALDG\..*IM2COL.*", WIDE_STORE]),
    Rule("hopper_attention", needs=[WIDE_STORE]),
    *(
        Rule(name, needs=[WGMMA, TENSOR_COPY, r"UTMASTG\..*"], forbids=[MMA])
        for name in ("short_attention_(forward|backward)_kernel<Warpgroups<", "few_keys_dq_kernel")
    ),
]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def short_name(signature: str) -> str:
    return re.sub(r"^void |(\w+|\(anonymous namespace\))::", "", signature).split("(")[0]


def parse(resources: str, code: str) -> list[Kernel]:
    """Reads what `cuobjdump -res-usage` and `cuobjdump -sass` print."""
    usage = {name: rest for name, *rest in re.findall(r"Function (\S+):\s+REG:(\d+) STACK:(\d+)", resources)}
    if not usage:
        return []
    names = dict(zip(usage, output_of("c++filt", *usage).splitlines(), strict=True))
    kernels = []
    for listing in code.split("Function : ")[1:]:
        symbol = listing.split(maxsplit=1)[0]
        opcodes = re.findall(r"^\s*/\*[0-9a-f]+\*/\s+(?:@\S+\s+)?([\w.]+)", listing, re.MULTILINE)
        registers, stack_bytes = usage[symbol]
        products = re.findall(r"\bHGMMA\.[^;]*", listing)  # the last of a batch sets the scoreboard gsb0
        is_serialised = bool(products) and all("gsb0" in product for product in products)
        name = short_name(names[symbol])
        kernels.append(Kernel(name, int(registers), int(stack_bytes), frozenset(opcodes), is_serialised))
    return kernels


def find_problems(kernels: Sequence[Kernel], rules: Sequence[Rule]) -> list[str]:
    problems = []
    excused = set()
    for rule in rules:
        matched = [kernel for kernel in kernels if re.match(rule.kernels, kernel.name)]
        if not matched:
            problems.append(f"no kernel matches {rule.kernels}")
        for kernel in matched:
            problems += [f"{kernel.name} lacks {opcode}" for opcode in rule.needs if not kernel.has(opcode)]
            problems += [f"{kernel.name} has {opcode}" for opcode in rule.forbids if kernel.has(opcode)]
            if rule.may_use_stack:
                excused.add(kernel)
    problems += [
        f"{kernel.name} has no rule in {Path(__file__).name}"
        for kernel in kernels
        if not any(re.match(rule.kernels, kernel.name) for rule in rules)
    ]
    problems += [f"{kernel.name} has its wgmma serialised" for kernel in kernels if kernel.is_serialised]
    return problems + [
        f"{kernel.name} spills or uses the stack ({kernel.stack_bytes} bytes)"
        for kernel in kernels
        if kernel not in excused and (kernel.stack_bytes > 0 or kernel.has(STACK_ACCESS))
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="the shared object that holds the kernels")
    parser.add_argument("architecture", help="sm_80 or sm_90a")
    parser.add_argument("tools", type=Path, help="the folder of cuobjdump and nvdisasm")
    arguments = parser.parse_args()
    os.environ["PATH"] = f"{arguments.tools}{os.pathsep}{os.environ['PATH']}"  # cuobjdump runs nvdisasm
    dump = ("cuobjdump", "-arch", arguments.architecture, arguments.library)
    kernels = parse(output_of(*dump, "-res-usage"), output_of(*dump, "-sass"))
    for kernel in sorted(kernels, key=lambda kernel: kernel.name):
        print(f"{kernel.registers:3} registers: {kernel.name}")
    problems = find_problems(kernels, RULES + HOPPER_RULES if arguments.architecture == "sm_90a" else RULES)
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
