"""The shipped networks as modules, loaded and run by the code of the trainers' own commands.

`checkpoint` is a run, one of its checkpoints, or a file of the authors'. `settings` are those of the command line, such
as {"machine.device": "cpu"}. Inputs may be arrays of any library, on any device.
"""

import os
import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from . import _engine, data
from ._arguments import require
from ._exchange import shared, tensor
from ._random import next_clock
from ._scopes import set_grad_enabled
from ._settings import overrides
from ._tensor import Tensor
from ._types import device_named
from .nn import Module, Parameter

__all__ = ["DCAE", "FAR", "GENMO", "VPP", "VQVAE", "EgoAllo", "Model", "Rollout", "VideoGPT"]

_Path = str | os.PathLike[str]


def _input(array: Any) -> Tensor:
    return shared(array.detach() if hasattr(array, "detach") else array)


class _Weight(Parameter):
    """Its layer, in the engine, holds the same leaf and memory."""

    _is_shared = True


class Model(Module):
    """Any shipped model, by the name that follows "kinema-". The classes below name their functions' arguments.

    It starts frozen and in evaluation mode, and passes gradients to its inputs. `requires_grad_()` makes it learn.
    """

    def __init__(self, name: str, checkpoint: _Path, settings: Mapping[str, object] | None = None) -> None:
        self._model = _engine.Model.load(name, checkpoint, overrides(settings))
        self._lock = threading.Lock()
        self.device, self._weights = device_named(self._model.device()), self._model.weights()
        for key, weight in self._weights.all():
            *path, last = key.split(".")
            owner: Module = self
            for part in path:
                owner = vars(owner).setdefault(part, Module())
            if weight.requires_grad:
                _engine.replace(vars(owner).setdefault(last, _Weight()), weight)
            else:
                owner.register_buffer(last, weight)
        self._leaves = list(self.parameters())
        self.requires_grad_(False).eval()

    def _convert(self, device: str | int | None, dtype: _engine.DType | None) -> None:
        stays = dtype in (None, _engine.DType.float32) and tensor(0).to(device or self.device).device == self.device
        require(stays, "a shipped model keeps its float32 weights on the device of its setting machine.device")

    def _recorded(self, run: Callable[..., Any], inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        with self._lock, set_grad_enabled(self._has_gradient(*inputs.values())):
            self._model.set_training(self.training)
            results = dict(run(list(inputs.items()), next_clock()))
            if not (_engine.is_in_step() and any(leaf.requires_grad for leaf in self._leaves)):  # or the loop does
                self._weights.commit()
        return results

    def _has_gradient(self, *inputs: Any) -> bool:
        return _engine.is_grad_enabled() and any(
            isinstance(x, Tensor) and x.requires_grad for x in (*inputs, *self._leaves)
        )

    def _apply(self, function: str, name: str, value: Any) -> Tensor:
        """A function from one tensor to another, with a gradient if anything asks for one."""
        if not self._has_gradient(value):
            return next(iter(self.call(function, {name: value}).values()))
        x = shared(value).to(self.device)
        inputs = {name: x.float() if x.is_floating_point() else x.long()}
        return next(iter(self._recorded(partial(self._model.differentiate, function), inputs).values()))

    def forward(self, batch: Mapping[str, Any]) -> dict[str, Tensor]:
        """What its trainer makes of a batch: "loss", and other results."""
        return self._recorded(self._model.forward, {name: shared(value) for name, value in batch.items()})

    def random_batch(self, size: int) -> dict[str, Tensor]:
        """It shows the names and shapes that `forward` takes."""
        with self._lock:
            return dict(self._model.random_batch(size, next_clock()))

    def dataset(self, split: str = "train") -> data.Dataset:
        """The data that its settings name."""
        with self._lock:
            return data.Dataset(self._model.dataset(split), owner=self)

    def call(
        self, function: str, inputs: Mapping[str, Any] | None = None, settings: Mapping[str, object] | None = None
    ) -> dict[str, Tensor]:
        """One of its functions, without gradients. A text is passed as its UTF-8, and `settings` hold for this call."""
        tensors = [
            (name, _input(np.array(bytearray(value.encode()), np.uint8) if isinstance(value, str) else value))
            for name, value in (inputs or {}).items()
            if value is not None
        ]
        with self._lock:
            return dict(self._model.call(function, tensors, overrides(settings)))


class _Named(Model):
    _name: str

    def __init__(self, checkpoint: _Path, settings: Mapping[str, object] | None = None) -> None:
        super().__init__(self._name, checkpoint, settings)


class VQVAE(_Named):
    """VideoGPT's first stage. Clips are [batch, 3, frames, H, W] in [-0.5, 0.5], and codes [batch, t, h, w, books]."""

    _name = "vqvae"

    def encode(self, video: Any) -> Tensor:
        return self.call("encode", {"video": video})["codes"]

    def decode(self, codes: Any) -> Tensor:
        return self._apply("decode", "codes", codes)


class VideoGPT(_Named):
    _name = "videogpt"

    def sample(
        self, count: int, *, video: Any = None, label: Any = None, temperature: float = 1.0, seed: int = 0
    ) -> Tensor:
        """Clips [count, 3, frames, H, W] in [0, 1].

        A conditioned model needs the first frames as `video`, in [-0.5, 0.5], or a class for each clip as `label`.
        """
        require(count > 0, f"sample: the count must be positive, got {count}")
        asked = {"sample.count": count, "sample.temperature": temperature, "train.seed": seed}
        return self.call("sample", {"video": video, "label": label}, asked)["video"]


class DCAE(_Named):
    """Images are [batch, 3, H, W] in [-1, 1]. Latents are not multiplied by the scaling factor."""

    _name = "dcae"

    def encode(self, images: Any) -> Tensor:
        return self._apply("encode", "images", images)

    def decode(self, latents: Any) -> Tensor:
        return self._apply("decode", "latents", latents)


class Rollout:
    """A world to step through, from `FAR.rollout`. Frames are [batch, 3, H, W] in [0, 1].

    An action is a number, one for each clip, or None. A model with labels takes the clip's label in its place.
    """

    def __init__(self, world: _engine.Rollout, lock: threading.Lock) -> None:
        self._world, self._lock, self._batch = world, lock, 1

    def _actions(self, action: Any) -> Tensor | None:
        if isinstance(action, int | np.integer):
            action = np.full(self._batch, action, np.int64)
        return None if action is None else _input(np.array(action) if isinstance(action, list) else action)

    def observe(self, frame: Any, action: Any = None) -> Tensor:
        """Appends a true frame, and the action that led to it. Returns it as the autoencoder keeps it."""
        self._batch = len(frame)
        with self._lock:
            return self._world.observe(_input(frame), self._actions(action))

    def step(self, action: Any = None) -> Tensor:
        """The frame that the action leads to."""
        with self._lock:
            return self._world.step(self._actions(action))


class FAR(_Named):
    _name = "far"

    def rollout(self, variant: int = 0) -> Rollout:
        """An empty world. Another `variant` has other noise."""
        with self._lock:
            return Rollout(_engine.Rollout.of(self._model, variant), self._lock)

    def sample(self, video: Any, frames: int, *, label: Any = None, action: Any = None, seed: int = 0) -> Tensor:
        """Clips [batch, given, 3, H, W] in [0, 1], with so many more frames. `action` is for all of them."""
        require(frames > 0, f"sample: frames must be positive, got {frames}")
        inputs = {"video": video, "label": label, "action": action}
        return self.call("sample", inputs, {"sample.frames": frames, "train.seed": seed})["video"]


class EgoAllo(_Named):
    _name = "egoallo"

    def sample(self, head: Any, count: int = 1, *, floor_z: float = 0.0, seed: int = 0) -> dict[str, Tensor]:
        """Bodies under a head's poses [frames + 1, 7], each qw, qx, qy, qz, x, y, z, as the authors' arrays."""
        asked = {"sample.num_samples": count, "sample.floor_z": floor_z, "train.seed": seed}
        return self.call("sample", {"head": head}, asked)


class GENMO(_Named):
    _name = "genmo"

    def sample(
        self, conditions: Mapping[str, Any] | None = None, *, prompt: str = "", frames: int = 0, seed: int = 0
    ) -> dict[str, Tensor]:
        """SMPL-X's parameters, from the arrays that docs/genmo.md lists, a prompt, or only a number of frames."""
        require(bool(conditions or prompt or frames), "sample needs conditions, a prompt or a number of frames")
        asked = {"sample.prompt": f'"{prompt}"', "sample.frames": frames, "train.seed": seed}
        return self.call("sample", conditions, asked)


class VPP:
    """Video Prediction Policy, with the two methods that CALVIN's evaluation calls."""

    def __init__(self, checkpoint: _Path, settings: Mapping[str, object] | None = None) -> None:
        self._policy = _engine.Policy(checkpoint, overrides(settings))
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
