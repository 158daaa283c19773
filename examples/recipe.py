"""A trainer of your own, in Python: it tells two spirals apart. The loop brings the command line, settings, logs,
checkpoints, resuming, mixed precision, the step compiler and several devices.

    python examples/recipe.py train --out runs/spirals --resume --devices 2 model.width=64
"""

import math
from pathlib import Path
from typing import Any

import kinema
from kinema import Tensor, nn
from kinema.nn import functional as F


class Spirals:
    def __init__(self, size: int) -> None:
        self.size = size

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> dict[str, Any]:
        arm, radius = index % 2, 0.2 + kinema.rand(()).item()  # the draw follows the seed, the epoch and the index
        angle = 6 * radius + math.pi * arm
        return {"point": [radius * math.cos(angle), radius * math.sin(angle)], "label": arm}


class Classifier(kinema.Recipe):
    """Tells two spirals apart"""

    name = "spirals"
    defaults = {"model.width": (32, "of the hidden layers"), "optimizer.lr": 1e-2, "train.steps": 500}

    def build(self) -> nn.Module:
        width = self.settings["model.width"]
        hidden = nn.Linear(width, width, bias=False), nn.BatchNorm1d(width), nn.GELU(), nn.Dropout(0.05)
        return nn.Sequential(nn.Linear(2, width), nn.GELU(), *hidden, nn.Linear(width, 2))

    def dataset(self, split: str) -> Spirals:
        return Spirals(4096 if split == "train" else 256)

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        logits = self.model(4 * batch["point"])
        is_right = logits.argmax(1) == batch["label"]
        return {"loss": F.cross_entropy(logits, batch["label"]), "accuracy": is_right.float().mean()}

    def sample(self, stem: Path) -> Path:
        line = kinema.linspace(-1.3, 1.3, 128, device=self.device)
        shares = self.model(4 * kinema.stack(kinema.meshgrid(line, line), -1).flatten(0, 1)).softmax(1)
        kinema.data.write_png(stem.with_suffix(".png"), kinema.data.to_bytes(shares[:, [0, 1, 1]].view(128, 128, 3)))
        return stem.with_suffix(".png")


if __name__ == "__main__":
    Classifier.main()
