"""The constants that the published weights were trained with, read from the one place that lists them."""

import re
from pathlib import Path

import torch
from torch import Tensor

HEADER = Path(__file__).resolve().parents[3] / "models/genmo/statistics.h"
TABLES = dict(re.findall(r"double k(\w+)\[\w+\]\{([^}]*)\}", HEADER.read_text()))


def constant(name: str) -> Tensor:
    return torch.tensor([float(word) for word in TABLES[name].split(",")])
