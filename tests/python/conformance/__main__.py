import argparse
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo

from .judge import LeftOut, judge_error, judge_sample
from .ops import ALL, OPS, Op

KINDS = ("values", "gradients", "errors")
Check = tuple[str, Any, Callable[[], str | None]]


def checks_of(op: Op, info: Any) -> Iterator[Check]:
    is_pointwise = isinstance(info, UnaryUfuncInfo | BinaryUfuncInfo)
    judge = partial(judge_sample, op, op.reference or info.op, is_pointwise=is_pointwise)
    for dtype in (getattr(torch, name) for name in ALL):
        if not info.supports_dtype(dtype, "cpu"):
            continue
        samples = list(info.sample_inputs("cpu", dtype))
        # The reference inputs start with the samples, and go on to extreme values, odd strides and mixed types.
        for sample in (*info.reference_inputs("cpu", dtype), *(sample.noncontiguous() for sample in samples)):
            yield "values", sample, partial(judge, sample, dtype)
        if info.supports_autograd and dtype in info.supported_backward_dtypes("cpu"):
            samples = list(info.sample_inputs("cpu", dtype, requires_grad=True))
            for sample in (*samples, *(sample.noncontiguous() for sample in samples)):
                yield "gradients", sample, partial(judge, sample, dtype)
    for error in info.error_inputs("cpu") if info.error_inputs_func else ():
        yield "errors", error.sample_input, partial(judge_error, op, error)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run conformance", description=__doc__)
    parser.add_argument("ops", nargs="*", help="such as conv2d or sum; none runs all")
    parser.add_argument("--show", type=int, default=3, help="failures to print for each op")
    options = parser.parse_args()
    ops = {op.name.removeprefix("nn.functional."): op for op in OPS}
    if unknown := [name for name in options.ops if name not in ops]:
        parser.error(f"no op is named {unknown[0]}; there are {', '.join(ops)}")
    infos = {info.full_name: info for info in op_db}
    warnings.simplefilter("ignore")

    totals: Counter[str] = Counter()
    reasons: Counter[str] = Counter()
    print("| op | values | gradients | errors | left out | failed |\n| --- | ---: | ---: | ---: | ---: | ---: |")
    for name in options.ops or ops:
        counts: Counter[str] = Counter()
        failures = []
        torch.manual_seed(0)
        for kind, sample, check in checks_of(ops[name], infos[ops[name].name]):
            try:
                fault = check()
            except LeftOut as reason:
                counts["left out"] += 1
                reasons[str(reason)] += 1
                continue
            except Exception as error:
                fault = f"{type(error).__name__}: {error}"
            counts["failed" if fault else kind] += 1
            if fault:
                failures.append(f"{name}, {kind}: {fault}\n    {sample.summary()}")
        totals += counts
        print(row(f"`{name}`", counts), flush=True)
        for failure in islice(failures, 0, None, max(len(failures) // options.show, 1)):
            print(failure, file=sys.stderr, flush=True)
    print(row("all", totals), "\n\n| left out because | checks |\n| --- | ---: |")
    for text, count in reasons.most_common():
        print(f"| {text} | {count} |")
    return 1 if totals["failed"] else 0


def row(name: str, counts: Counter[str]) -> str:
    return f"| {name} | {' | '.join(str(counts[column]) for column in (*KINDS, 'left out', 'failed'))} |"


if __name__ == "__main__":
    sys.exit(main())
