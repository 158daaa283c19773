"""Trains VPP on a LeRobot data set (format 2.0 or 2.1), read where it lies. Needs pyarrow.

    python examples/lerobot_vpp.py DATASET train CONFIG.toml --out runs/arm

The cameras, the actions and the state are those that its meta/info.json describes. Every tenth episode is held out.
"""

import bisect
import functools
import io
import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import kinema
import numpy as np
import pyarrow.parquet


class LeRobot:
    """Frames, numbered through all the episodes of a split."""

    def __init__(self, root: Path, split: str) -> None:
        self.root, self.info = root, json.loads((root / "meta/info.json").read_text())
        if not self.info["codebase_version"].startswith("v2"):
            raise kinema.InputError(f"{root} has format {self.info['codebase_version']}, and this reads 2.0 and 2.1")
        features = self.info["features"]
        self.cameras = [name for name, feature in features.items() if feature["dtype"] in ("video", "image")]
        self.numbers: list[int] = []
        self.episodes: list[tuple[int, int, str]] = []
        for line in (root / "meta/episodes.jsonl").read_text().splitlines():
            episode = json.loads(line)
            if split == "all" or (episode["episode_index"] % 10 == 0) != (split == "train"):
                self.episodes.append((len(self), len(self) + episode["length"], episode["tasks"][0]))
                self.numbers.append(episode["episode_index"])
        self.table = functools.cache(lambda number: pyarrow.parquet.read_table(self.file("data_path", number)))

    def file(self, kind: str, number: int, **more: str) -> Path:
        chunk = number // self.info["chunks_size"]
        return self.root / str(self.info[kind]).format(episode_chunk=chunk, episode_index=number, **more)

    def __len__(self) -> int:
        return self.episodes[-1][1] if self.episodes else 0

    def __getitem__(self, index: int) -> Mapping[str, Any]:
        position = bisect.bisect_right(self.episodes, index, key=lambda episode: episode[0]) - 1
        return Frame(self, self.numbers[position], index - self.episodes[position][0])


class Frame(Mapping[str, Any]):
    """It decodes only what is asked for, since most frames give only their action."""

    def __init__(self, dataset: LeRobot, episode: int, row: int) -> None:
        self.dataset, self.episode, self.row = dataset, episode, row
        self.features = dataset.info["features"]

    def __iter__(self) -> Iterator[str]:
        return iter(self.features)

    def __len__(self) -> int:
        return len(self.features)

    def __contains__(self, name: object) -> bool:
        return name in self.features

    def __getitem__(self, name: str) -> Any:
        if self.features[name]["dtype"] == "video":
            return kinema.data.read_video(self.dataset.file("video_path", self.episode, video_key=name), self.row, 1)[0]
        value = self.dataset.table(self.episode)[name][self.row].as_py()
        if self.features[name]["dtype"] != "image":
            return np.array(value, np.float32)
        from PIL import Image

        return np.array(Image.open(io.BytesIO(value["bytes"])).convert("RGB"))


if __name__ == "__main__":
    root, words = Path(sys.argv[1]), sys.argv[2:]
    everything = LeRobot(root, "all")
    widths = {name: feature["shape"][0] for name, feature in everything.info["features"].items()}
    if words[0] == "train":  # the other commands take these from the run
        words += [
            f"data.cameras={','.join(everything.cameras)}",
            *("data.action_key=action", f"model.action_dim={widths['action']}"),
            *("data.state_key=observation.state", f"model.state_dim={widths.get('observation.state', 0)}"),
        ]
    sys.exit(kinema.run_trainer("vpp", functools.partial(LeRobot, root), words))
