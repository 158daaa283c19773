"""Trained models, loaded and run by the code of the trainers' own commands.

`checkpoint` is a run, one of its checkpoints, or a file of the authors'. `settings` are those of the command line, such
as {"machine.device": "cpu"}. Inputs may be arrays of any library, on any device. Nothing here records gradients.
"""

import os
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from . import _engine
from ._arguments import FLOATING, require
from ._engine import DType
from ._exchange import shared, tensor
from ._indexing import as_int64
from ._tensor import Tensor

__all__ = ["DCAE", "GENMO", "VPP", "VQVAE", "EgoAllo", "VideoGPT"]

_Path = str | os.PathLike[str]


def _overrides(settings: Mapping[str, object] | None) -> list[str]:
    def quoted(text: str) -> str:
        return f"'{text}'" if '"' in text else f'"{text}"'

    def spelt(value: object) -> str:
        if isinstance(value, list | tuple):
            return f"[{','.join(quoted(item) if isinstance(item, str) else spelt(item) for item in value)}]"
        return str(value).lower() if isinstance(value, bool) else str(value)

    return [f"{key}={spelt(value)}" for key, value in (settings or {}).items()]


def _input(array: Any) -> Tensor:
    return shared(array.detach() if hasattr(array, "detach") else array)


def _on_host(array: Any) -> npt.NDArray[Any]:
    values = _input(array).cpu()
    return (values.to(DType.float32) if values.dtype == DType.bfloat16 else values).numpy()


class _Trained:
    _recipe: str

    def __init__(self, checkpoint: _Path, settings: Mapping[str, object] | None = None) -> None:
        self._model = _engine.Trained(self._recipe, checkpoint, _overrides(settings))
        self._lock = threading.Lock()
        self.device = self._model.device()

    def _floats(self, array: Any) -> Tensor:
        values = _input(array)
        require(values.dtype in FLOATING, f"{type(self).__name__} takes floating-point values, got {values.dtype.name}")
        return values.to(self.device, DType.float32)

    def _sampled(self, folder: str, settings: Mapping[str, object]) -> dict[str, Tensor]:
        """The arrays that the command `sample` writes."""
        out = Path(folder, "sample.npz")
        with self._lock:
            self._model.set(_overrides(settings))
            self._model.sample(out)
        with np.load(out) as arrays:
            return {name: tensor(arrays[name]) for name in arrays}


class VQVAE(_Trained):
    """VideoGPT's first stage. Clips are [batch, 3, frames, H, W] in [-0.5, 0.5], and codes [batch, t, h, w, books]."""

    _recipe = "vqvae"

    def encode(self, video: Any) -> Tensor:
        with self._lock:
            return self._model.encode_clips(self._floats(video))

    def decode(self, codes: Any) -> Tensor:
        with self._lock:
            return self._model.decode_codes(as_int64(_input(codes)).to(self.device))


class VideoGPT(_Trained):
    _recipe = "videogpt"

    def sample(
        self, count: int, *, video: Any = None, label: Any = None, temperature: float = 1.0, seed: int = 0
    ) -> Tensor:
        """Clips [count, 3, frames, H, W] in [0, 1].

        A conditioned model needs the first frames as `video`, in [-0.5, 0.5], or a class for each clip as `label`.
        """
        require(count > 0, f"sample: the count must be positive, got {count}")
        conditions = [] if video is None else [("video", self._floats(video))]
        conditions += [] if label is None else [("label", as_int64(_input(label)).to(self.device))]
        with self._lock:
            self._model.set(_overrides({"sample.temperature": temperature, "train.seed": seed}))
            return self._model.generate_clips(count, conditions)


class DCAE(_Trained):
    """Images are [batch, 3, H, W] in [-1, 1]. Latents are not multiplied by the scaling factor."""

    _recipe = "dcae"

    def encode(self, images: Any) -> Tensor:
        with self._lock:
            return self._model.encode_images(self._floats(images))

    def decode(self, latents: Any) -> Tensor:
        with self._lock:
            return self._model.decode_latents(self._floats(latents))


class EgoAllo(_Trained):
    _recipe = "egoallo"

    def sample(self, head: Any, count: int = 1, *, floor_z: float = 0.0, seed: int = 0) -> dict[str, Tensor]:
        """Bodies under a head's poses [frames + 1, 7], each qw, qx, qy, qz, x, y, z, as the authors' arrays."""
        with tempfile.TemporaryDirectory() as folder:
            poses = Path(folder, "head.npy")
            np.save(poses, _on_host(head))
            asked = {"sample.head": poses, "sample.clip": "", "sample.num_samples": count, "sample.floor_z": floor_z}
            return self._sampled(folder, asked | {"train.seed": seed})


class GENMO(_Trained):
    _recipe = "genmo"

    def sample(
        self, conditions: Mapping[str, Any] | None = None, *, prompt: str = "", frames: int = 0, seed: int = 0
    ) -> dict[str, Tensor]:
        """SMPL-X's parameters, from the arrays that docs/genmo.md lists, a prompt, or only a number of frames."""
        require(bool(conditions or prompt or frames), "sample needs conditions, a prompt or a number of frames")
        with tempfile.TemporaryDirectory() as folder:
            given = Path(folder, "conditions.npz")
            arrays: dict[str, Any] = {name: _on_host(array) for name, array in (conditions or {}).items()}
            np.savez(given, **arrays)
            asked = {"sample.input": given if arrays else "", "sample.prompt": f'"{prompt}"', "sample.frames": frames}
            return self._sampled(folder, asked | {"sample.clip": "", "train.seed": seed})


class VPP:
    """Video Prediction Policy, with the two methods that CALVIN's evaluation calls."""

    def __init__(self, checkpoint: _Path, settings: Mapping[str, object] | None = None) -> None:
        self._policy = _engine.Policy(checkpoint, _overrides(settings))
        self._lock = threading.Lock()

    def reset(self) -> None:
        """Drops the rest of the current plan. Call it at the start of every instruction."""
        with self._lock:
            self._policy.reset()

    def step(self, obs: Mapping[str, Any], goal: str | Mapping[str, Any]) -> Tensor:
        """The next action, with the gripper's number not yet thresholded.

        obs["rgb_obs"] has "rgb_static" and "rgb_gripper": each uint8 [H, W, 3], or floats [1, 1, 3, size, size] that
        are resized and normalised. `goal` is the instruction, or has it as "lang_text".
        """
        scene, wrist = (_input(obs["rgb_obs"][camera]).cpu() for camera in ("rgb_static", "rgb_gripper"))
        with self._lock:
            return tensor(self._policy.step(scene, wrist, goal if isinstance(goal, str) else goal["lang_text"]))
