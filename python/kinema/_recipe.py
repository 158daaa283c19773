"""Recipes written in Python, which run on the trainers' own loop."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, NoReturn, TypeVar

from . import _engine, _in_place, data, models
from ._arguments import require
from ._exchange import shared
from ._random import manual_seed
from ._settings import command_line, overrides
from ._tensor import Tensor
from ._types import device
from .nn import Module

Self = TypeVar("Self", bound="Recipe")


class Recipe:
    """A model, its data and its loss. Write `build`, `dataset` and `forward`, and call `main`.

    `defaults` gives the loop's settings other defaults, and declares new ones, each as its value or as (value, help).
    From `build` on, `settings` has every key's value, and `device` is where the model will be.
    """

    name: ClassVar[str] = ""  # in checkpoints; the class's own in lower case, unless it is given
    defaults: ClassVar[Mapping[str, Any]] = {}
    settings: dict[str, Any]
    device: device
    model: Any

    def build(self) -> Module:
        """The model. Its first values follow train.seed, and it is moved to the device afterwards."""
        raise NotImplementedError

    def dataset(self, split: str) -> Any:
        """For "train" or "test": anything with a length whose items are dicts of arrays, each of one shape."""
        raise NotImplementedError

    def forward(self, batch: dict[str, Tensor]) -> Tensor | Mapping[str, Tensor]:
        """The loss as a mean over samples, or a dict with "loss". Its other single numbers are logged."""
        raise NotImplementedError

    def score(self, split: str) -> Mapping[str, float]:
        """What `eval` adds to the means of `forward`."""
        return {}

    def sample(self, stem: Path) -> Path:
        """Writes something to look at, as `stem` with an extension, and returns that file."""
        raise _engine.InputError(f"{type(self).__name__} has no `sample`")

    def random_batch(self, size: int) -> Mapping[str, Any]:
        """For `bench` and `describe`: the first training item, repeated."""
        first = data.in_engine(self.dataset("train")).get(0, 0)
        return {name: value.expand(size, *value.shape).contiguous() for name, value in first}

    @classmethod
    def run(cls, *words: object) -> int:
        """One command, such as run("train", "--out", folder). Returns its exit status."""
        return _engine.run_recipe(lambda: _Bridge(cls()), (cls.__doc__ or cls.__name__).strip(), *command_line(words))

    @classmethod
    def main(cls) -> NoReturn:
        """The script's command line, which is that of every trainer."""
        sys.exit(cls.run(*sys.argv[1:]))

    @classmethod
    def load(cls: type[Self], source: str | os.PathLike[str], settings: Mapping[str, object] | None = None) -> Self:
        """With the `model` of a run or a checkpoint, in evaluation mode."""
        recipe = cls()
        _engine.load_recipe(_Bridge(recipe), Path(source), overrides(settings))
        recipe.model.eval()
        return recipe


class _Bridge:
    """What the engine's side of a recipe calls."""

    def __init__(self, recipe: Recipe) -> None:
        self.name = recipe.name or type(recipe).__name__.lower()
        self._recipe = recipe
        self._buffers: list[tuple[Module, str, Tensor, Tensor]] = []  # each after its owner and name, and its place
        self._saved_names: list[tuple[str, Module, set[str]]] = []  # of the buffers that each module was built with

    def declarations(self) -> list[tuple[str, Any, str]]:
        has_samples = type(self._recipe).sample is not Recipe.sample
        entries = {**({} if has_samples else {"sample.every": 0}), **self._recipe.defaults}
        return [(key, *(entry if isinstance(entry, tuple) else (entry, ""))) for key, entry in entries.items()]

    def build(self, settings: dict[str, Any], weights: _engine.Weights) -> dict[str, _engine.Weights]:
        """Hands the model's tensors to the engine. Returns the shipped networks in it that learn too."""
        recipe, self._weights = self._recipe, weights
        recipe.settings, recipe.device = settings, device(weights.device())
        manual_seed(settings["train.seed"])
        recipe.model = recipe.build()
        require(isinstance(recipe.model, Module), f"build must return a kinema.nn.Module, got {type(recipe.model)}")

        learners, foreign = {}, set()
        for path, module in recipe.model.named_modules():
            if isinstance(module, models.Model):
                foreign |= set(map(id, module.modules()))
                if any(parameter.requires_grad for parameter in module.parameters()):
                    learners[path.replace(".", "_") or "shipped"] = module._weights
        seen = set()
        for path, module in recipe.model.named_modules():
            if id(module) in foreign:
                continue
            require(
                not module._overrides("get_extra_state"),
                f"{type(module).__name__} has extra state, which a checkpoint cannot hold. Keep it in buffers",
            )
            self._saved_names.append((path, module, set(module._saved)))
            for name, tensor in (module._parameters | module._buffers).items():
                if id(tensor) not in seen:
                    seen.add(id(tensor))
                    self._adopt(module, name, tensor, f"{path}.{name}".lstrip("."))
        return learners

    def _adopt(self, module: Module, name: str, tensor: Tensor, key: str) -> None:
        if name in module._parameters:
            place = (self._weights.parameter if tensor.requires_grad else self._weights.frozen)(key, tensor)
        elif module._is_saved[name]:
            place = self._weights.buffer(key, tensor)
            self._buffers.append((module, name, tensor, _pinned(place)))
        else:
            place = tensor.to(self._recipe.device)
        _engine.replace(tensor, place)

    @contextmanager
    def _in_the_loops_mode(self) -> Iterator[None]:
        """What the model does to its buffers is staged, so that a skipped update or a validation leaves no trace."""
        model, trains = self._recipe.model, self._weights.training()
        modes = [] if trains else [(module, module.training) for module in model.modules()]
        guarded = [] if trains else [(x, _pinned(x)) for x in (*model.parameters(), *model.buffers())]
        if not trains:
            model.eval()
        before = [_pinned(self._weights.staged(place)) for *_, place in self._buffers]
        for (_, _, tensor, _), value in zip(self._buffers, before, strict=True):
            _engine.replace(tensor, value)
        _in_place.staged.update(x._storage for x in (*before, *(place for _, place in guarded)))
        try:
            yield
        finally:
            _in_place.staged.clear()
            for tensor, place in guarded:
                if not _engine.shares_memory(tensor, place):
                    _engine.replace(tensor, place)
            for (module, name, tensor, place), value in zip(self._buffers, before, strict=True):
                if trains and not _engine.shares_memory(vars(module)[name], value):
                    self._weights.stage(place, vars(module)[name].to(place))
                vars(module)[name] = tensor
                _engine.replace(tensor, place)
            for module, mode in modes:
                module.training = mode
        self._refuse_new_buffers()

    def _refuse_new_buffers(self) -> None:
        for path, module, known in self._saved_names:
            for name, is_saved in module._is_saved.items():
                if is_saved and name not in known and vars(module).get(name) is not None:
                    key = f"{path}.{name}".lstrip(".")
                    raise _engine.InputError(
                        f"the buffer {key} had no tensor after `build`, so no checkpoint would hold it."
                        " Give it one there, or register it with persistent=False"
                    )

    def dataset(self, split: str) -> _engine.Dataset:
        return data.in_engine(self._recipe.dataset(split))

    def random_batch(self, size: int) -> list[tuple[str, Tensor]]:
        return [(name, shared(x).to(self._recipe.device)) for name, x in self._recipe.random_batch(size).items()]

    def forward(self, batch: list[tuple[str, Tensor]]) -> list[tuple[str, Tensor]]:
        with self._in_the_loops_mode():
            given = self._recipe.forward(dict(batch))
        results = dict(given) if isinstance(given, Mapping) else {"loss": given}
        fits = all(isinstance(x, Tensor) for x in results.values()) and "loss" in results and results["loss"].ndim == 0
        require(fits, 'forward must return the loss as a tensor without axes, or a dict of tensors with such a "loss"')
        return [(name, value.float() if value.ndim == 0 else value) for name, value in results.items()]

    def score(self, split: str) -> list[tuple[str, float]]:
        with self._in_the_loops_mode():
            return [(name, float(value)) for name, value in self._recipe.score(split).items()]

    def sample(self, out: Path, is_training: bool) -> Path:
        stem = out if is_training else out.with_suffix("") if out.suffix else out / "sample"
        stem.parent.mkdir(parents=True, exist_ok=True)
        with self._in_the_loops_mode():
            return Path(self._recipe.sample(stem))


def _pinned(tensor: Tensor) -> Tensor:
    """One that stays on this memory when a write moves the others."""
    same = Tensor(tensor)
    same._is_pinned = True
    return same


def run_trainer(name: str, dataset: Callable[[str], Any], words: Sequence[object] | None = None) -> int:
    """A shipped trainer's command line, on the data that `dataset(split)` opens. Returns its exit status.

    Items are as the trainer's `random_batch` shows. VPP's are frames, and the data set also has `episodes`.
    """

    def open_items(split: str) -> _engine.Dataset:
        return data.in_engine(dataset(split))

    def open_frames(split: str) -> tuple[str, Any, Callable[[int, str], Tensor]]:
        frames = dataset(split)
        require(hasattr(frames, "episodes"), "VPP's data set needs `episodes`: (first frame, end, instruction) of each")

        def read(frame: int, array: str) -> Tensor:
            item = frames[frame]
            if array not in item:
                require(False, f"frame {frame} has no {array!r}, only {', '.join(item)}. Name it in [data]")
            return shared(item[array]).cpu().clone()

        episodes = [(int(first), int(end), str(text)) for first, end, text in frames.episodes]
        return f"{type(frames).__name__} ({split})", episodes, read

    return _engine.run_fed(name, open_frames if name == "vpp" else open_items, *command_line(words))
