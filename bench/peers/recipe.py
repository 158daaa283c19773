"""What a model supplies, and the one training step that both the cases and the timings run."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

import tomllib
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

Config = SimpleNamespace
Tensors = dict[str, Tensor]


def read_config(path: Path) -> Config:
    def table(value: Any) -> Any:
        return Config(**{key: table(item) for key, item in value.items()}) if isinstance(value, dict) else value

    return Config(**vars(table(tomllib.loads(path.read_text()))))


def under(tensors: Tensors, prefix: str) -> Tensors:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


class Draws:
    """Random numbers by name: a case's, if they are given, and otherwise the generator's."""

    def __init__(self, device: torch.device, given: Tensors | None = None) -> None:
        self.device, self.given = device, given

    def under(self, prefix: str) -> "Draws":
        return self if self.given is None else Draws(self.device, under(self.given, prefix + "/"))

    def normal(self, name: str, *shape: int) -> Tensor:
        return torch.randn(shape, device=self.device) if self.given is None else self.given[name]

    def uniform(self, name: str, *shape: int) -> Tensor:
        return torch.rand(shape, device=self.device) if self.given is None else self.given[name]

    def integer(self, name: str, low: int, high: int | Tensor, *shape: int) -> Tensor:
        return (low + self.uniform(name, *shape) * (high - low)).long() if self.given is None else self.given[name]

    def distinct(self, name: str, limit: int, sets: int, count: int) -> Tensor:
        return self.uniform(name, sets, limit).topk(count).indices if self.given is None else self.given[name]


class TiledInitialisation(TorchFunctionMode):
    """Fills matrices and filters by repeating one block of random numbers: a billion weights in a second."""

    def __init__(self) -> None:
        super().__init__()
        self.block = torch.rand(262_139) * 2 - 1

    def __torch_function__(self, func: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not nn.init.kaiming_uniform_:
            return func(*args, **(kwargs or {}))
        weight = kwargs["tensor"]
        block = (self.block[: weight.numel()] / math.sqrt(weight[0].numel())).to(weight)
        for part in weight.detach().view(-1).split(len(block)):
            part.copy_(block[: len(part)])
        return weight


@contextmanager
def default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def channels_last(module: nn.Module) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=torch.channels_last)
        elif isinstance(layer, nn.Conv3d | nn.ConvTranspose3d):
            layer.to(memory_format=torch.channels_last_3d)


class Recipe(ABC):
    """A trained network, any frozen ones, and a loss."""

    regions: ClassVar[tuple[type, ...]]  # the repeated blocks, which are what is compiled on a CPU
    gpu_mode: ClassVar[str] = "reduce-overhead"  # of torch.compile; this one has CUDA graphs
    model: nn.Module

    def __init__(self, config: Config, device: torch.device, dtype: torch.dtype) -> None:
        self.config, self.device, self.dtype = config, device, dtype
        self.frozen: dict[str, nn.Module] = {}
        with TiledInitialisation():
            self.build()
        for network in self.networks():
            channels_last(network.to(device))

    @abstractmethod
    def build(self) -> None: ...

    @abstractmethod
    def random_batch(self, size: int) -> Tensors: ...

    @abstractmethod
    def forward(self, batch: Tensors, draws: Draws) -> Tensors:
        """Its "loss" is what training lowers."""

    @abstractmethod
    def sampler(self, size: int) -> tuple["Sampler", Tensors]:
        """For timing, with a random batch of that size for it."""

    def for_inference(self) -> None:
        """Rounds the trained matrices and filters once, which autocast would do at each call."""
        for layer in self.model.requires_grad_(False).eval().modules():
            if isinstance(layer, nn.Linear | nn.modules.conv._ConvNd):
                layer.to(self.dtype)

    def freeze(self, name: str, make: Callable[[], nn.Module], dtype: torch.dtype) -> nn.Module:
        with default_dtype(dtype):
            self.frozen[name] = make().requires_grad_(False).eval()
        return self.frozen[name]

    def networks(self) -> list[nn.Module]:
        return [self.model, *self.frozen.values()]

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    def prepare_for_timing(self) -> None:  # noqa: B027
        """Turns to any kernels that the reference cases are too small for, having checked them."""

    def compile_regions(self) -> None:
        for network in self.networks():
            for module in network.modules():
                if type(module) in self.regions:
                    module.compile(dynamic=False)


class Sampler(ABC):
    """Generates from a recipe's networks, which it takes over."""

    @abstractmethod
    def compile(self) -> None: ...

    @abstractmethod
    def warm_up(self, batch: Tensors, draws: Draws) -> None:
        """The least work that runs all that `compile` compiles."""

    @abstractmethod
    def __call__(self, batch: Tensors, draws: Draws) -> Tensors: ...


class OneGraphSampler(Sampler):
    """One whose whole call is compiled: into one CUDA graph, or on a CPU with its weights folded and packed."""

    def __init__(self, recipe: Recipe) -> None:
        recipe.for_inference()
        self.recipe, self.run = recipe, self.generate

    @abstractmethod
    def generate(self, batch: Tensors, draws: Draws) -> Tensors: ...

    def compile(self) -> None:
        option = "triton.cudagraphs" if self.recipe.device.type == "cuda" else "freezing"
        self.run = torch.compile(self.generate, dynamic=False, options={option: True})

    def warm_up(self, batch: Tensors, draws: Draws) -> None:
        for _ in range(3 if self.recipe.device.type == "cuda" else 1):  # until the graph is recorded
            self(batch, draws)

    @torch.no_grad()
    def __call__(self, batch: Tensors, draws: Draws) -> Tensors:
        torch.compiler.cudagraph_mark_step_begin()
        return self.run(batch, draws)


class Stepper:
    """Forward, backward, clipping, fused AdamW and the moving average."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.forward = recipe.forward
        self.parameters = {name: p for name, p in recipe.model.named_parameters() if p.requires_grad}
        c = recipe.config.optimizer
        self.max_norm = c.max_norm
        self.optimizer = torch.optim.AdamW(
            self.parameters.values(), c.lr, tuple(c.betas), c.eps, c.weight_decay, fused=True
        )
        self.decay = recipe.config.ema.decay
        self.averages = {name: p.detach().clone() for name, p in self.parameters.items() if self.decay > 0}

    def compile(self) -> None:
        if self.recipe.device.type == "cuda":
            self.forward = torch.compile(self.recipe.forward, dynamic=False, mode=self.recipe.gpu_mode)
        else:
            self.recipe.compile_regions()

    def differentiate(self, batch: Tensors, draws: Draws) -> Tensors:
        torch.compiler.cudagraph_mark_step_begin()
        results = self.forward(batch, draws)
        results["loss"].backward()
        return results

    @torch.no_grad()
    def update(self) -> None:
        parameters = list(self.parameters.values())
        if self.max_norm > 0:
            nn.utils.clip_grad_norm_(parameters, self.max_norm, foreach=True)
        self.optimizer.step()
        self.optimizer.zero_grad()
        if self.averages:
            torch._foreach_lerp_(list(self.averages.values()), parameters, 1 - self.decay)

    def step(self, batch: Tensors, draws: Draws) -> Tensor:
        loss = self.differentiate(batch, draws)["loss"].detach()
        self.update()
        return loss

    def state_bytes(self) -> int:
        """Every weight and buffer as it is held, and each trained one's gradient, two moments and average."""
        weights = sum(t.nbytes for network in self.recipe.networks() for t in network.state_dict().values())
        return int(weights + sum(p.nbytes for p in self.parameters.values()) * (4 if self.averages else 3))
