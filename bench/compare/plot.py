"""The training steps at a glance."""

from collections.abc import Callable
from pathlib import Path

from matplotlib.figure import Figure

from .report import GIB, Contest, contests, least, working_memory
from .results import Results

PANELS: list[tuple[str, Callable[[Contest], tuple[float, float]]]] = [
    ("seconds a step", lambda c: (c.seconds()[0], least(*c.seconds()[1:]))),
    (
        "GiB beyond weights, gradients and optimiser state",
        lambda c: (working_memory(c.ours) / GIB, least(*map(working_memory, c.peers)) / GIB),
    ),
]


def write_plot(results: Results, path: Path) -> None:
    steps = list(contests(results, "step"))
    precisions = list(dict.fromkeys(c.precision for c in steps))
    if not steps:
        return
    figure = Figure(figsize=(11, 0.8 + 3 * len(precisions)), layout="constrained")
    for precision, row in zip(precisions, figure.subplots(len(precisions), len(PANELS), squeeze=False), strict=True):
        shown = [c for c in steps if c.precision == precision]
        for axes, (title, measure) in zip(row, PANELS, strict=True):
            for side, (label, colour) in enumerate((("Kinema", "#0072b2"), ("PyTorch, at its best", "#b0b0b0"))):
                places = [i + 0.4 * side - 0.2 for i in range(len(shown))]
                bars = axes.barh(places, [measure(c)[side] for c in shown], 0.38, label=label, color=colour)
                axes.bar_label(bars, fmt="%.3g", padding=3, fontsize=8)
            axes.set_yticks(range(len(shown)), [c.model for c in shown])
            axes.set_title(f"{precision}: {title}", loc="left", fontsize=10)
            axes.invert_yaxis()
            axes.margins(x=0.1)
            axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.suptitle(f"{results.setting['Processor']}, {results.setting['Device']}. Shorter is better.", fontsize=11)
    figure.savefig(path, dpi=130)
