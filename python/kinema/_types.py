"""Devices, and facts about the element types."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from ._arguments import FLOATING, require
from ._engine import DType


class device(str):
    """The string "cpu", "cuda", "cuda:1" or "auto", with the attributes of PyTorch's devices."""

    def __new__(cls, type: str | int, index: int | None = None) -> device:
        if isinstance(type, int):
            return super().__new__(cls, f"cuda:{type}")
        return super().__new__(cls, type if index is None else f"{type}:{index}")

    @property
    def type(self) -> str:
        return self.partition(":")[0]

    @property
    def index(self) -> int | None:  # type: ignore[override]
        return int(self.partition(":")[2] or 0) if self.type == "cuda" else None


device_named = functools.cache(device)


@dataclass(init=False)
class finfo:
    bits: int
    eps: float
    max: float
    min: float
    tiny: float

    def __init__(self, dtype: DType = DType.float32) -> None:
        require(dtype in FLOATING, f"finfo takes a floating-point type, got {dtype.name}. iinfo takes integers")
        if dtype == DType.bfloat16:
            self.bits, self.eps, self.max, self.tiny = 16, 2.0**-7, (2 - 2.0**-7) * 2.0**127, 2.0**-126
        else:
            facts = np.finfo(dtype.name)
            self.bits, self.eps, self.max, self.tiny = facts.bits, float(facts.eps), float(facts.max), float(facts.tiny)
        self.min = -self.max


def iinfo(dtype: DType) -> np.iinfo[np.int64]:
    return np.iinfo(dtype.name)


def get_default_dtype() -> DType:
    return DType.float32
