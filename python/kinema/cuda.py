"""The GPUs, by the names of torch.cuda."""

from . import _engine, amp
from ._absent import explaining
from ._engine import cuda_device_count as device_count
from ._random import manual_seed

__all__ = ["is_available", "device_count", "synchronize", "manual_seed", "manual_seed_all", "amp"]
__getattr__ = explaining(__name__, __all__)

manual_seed_all = manual_seed  # draws are the same on every device


def is_available() -> bool:
    return device_count() > 0


def synchronize(device: str = "cuda") -> None:
    _engine.synchronize(device)
