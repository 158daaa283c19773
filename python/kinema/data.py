"""Data sets and their loader, and files of pictures. Pixels are uint8, with the three colours last."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

from . import _engine
from ._absent import explaining
from ._arguments import require
from ._exchange import shared, tensor
from ._random import randint
from ._tensor import Tensor

__all__ = [
    "Dataset", "Loader", "videos", "read_video", "write_video", "write_png", "to_bytes", "tile_clips", "draw_skeletons",
]  # fmt: skip
__getattr__ = explaining(__name__, __all__)

_Path = str | os.PathLike[str]


class Dataset:
    """One of the engine's. Anything else with a length whose items are dicts of arrays serves as well."""

    def __init__(self, items: _engine.Dataset, owner: object = None) -> None:
        self._items, self._owner = items, owner

    def __len__(self) -> int:
        return self._items.size()

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        """Any random crop follows `kinema.manual_seed`."""
        return dict(self._items.get(range(len(self))[index], int(randint(2**48, ()))))

    def __repr__(self) -> str:
        return self._items.describe()


class _Items:
    """A Python data set, as the engine's loader reads it."""

    def __init__(self, dataset: Any) -> None:
        fits = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
        require(fits, f"a data set needs a length and numbered items, got {type(dataset).__name__}")
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __str__(self) -> str:
        return f"{len(self)} items of {type(self._dataset).__name__}"

    def get(self, index: int) -> list[tuple[str, Tensor]]:
        item = self._dataset[index]
        is_named = isinstance(item, Mapping) and len(item) > 0
        require(is_named, f"an item must be a dict of arrays, such as {{'x': x, 'y': y}}, got {type(item).__name__}")
        return [(name, tensor(value, device="cpu")) for name, value in item.items()]


def in_engine(dataset: Any) -> _engine.Dataset:
    return dataset._items if type(dataset) is Dataset else _engine.dataset_of(_Items(dataset))


class Loader:
    """Batches on the CPU, made ahead by threads. Each pass is the next epoch, whose order follows from `seed`."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        num_workers: int = 2,
        drop_last: bool = False,
        seed: int = 0,
    ) -> None:
        require(batch_size > 0, f"the batch size must be positive, got {batch_size}")
        self.dataset, self.batch_size, self.drop_last, self.epoch = dataset, batch_size, drop_last, 0
        self._options = batch_size, shuffle, seed, num_workers, drop_last

    def __len__(self) -> int:
        return (len(self.dataset) + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        batches = _engine.Loader(in_engine(self.dataset), *self._options, self.epoch * len(self))
        self.epoch += 1
        while (batch := batches.next()) is not None:
            yield dict(batch)


def videos(
    path: _Path,
    split: str = "train",
    *,
    resolution: int = 64,
    n_frames: int = 16,
    frame_interval: int = 1,
    augment: bool = False,
) -> Dataset:
    """Clips from any layout that the trainers read: "video" [3, frames, H, W] in [-0.5, 0.5], and perhaps "label"."""
    require(min(resolution, n_frames, frame_interval) > 0, "videos: the sizes must be positive")
    return Dataset(_engine.open_videos(path, split, resolution, n_frames, frame_interval, augment))


def read_video(path: _Path, first: int = 0, count: int | None = None) -> Tensor:
    return _engine.read_video(path, first, count)


def write_video(path: _Path, video: Any, fps: float = 30) -> None:
    """Of [frames, H, W, 3], as .mp4 or .gif."""
    _engine.write_video(path, shared(video), fps)


def write_png(path: _Path, image: Any) -> None:
    _engine.write_png(path, shared(image))


def to_bytes(pixels: Any) -> Tensor:
    """Floats in [0, 1], clamped and rounded."""
    return _engine.to_bytes(shared(pixels).detach())


def tile_clips(clips: Any, columns: int = 0, gap: int = 2) -> Tensor:
    """[clips, frames, H, W, 3] as one video of a grid."""
    return _engine.tile_clips(shared(clips), columns, gap)


def draw_skeletons(poses: Any, ghost: Any = None, *, floor: float = 0.0, size: int = 256) -> Tensor:
    """A video of poses [frames, joints, 7] in metres with +Z up, as `geometry.pose_body` gives. `ghost` is in grey."""
    return _engine.draw_skeletons(shared(poses), None if ghost is None else shared(ghost), floor, size)
