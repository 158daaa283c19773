"""Times a step or a sampler. The figures have the names and the meanings of those of `kinema-MODEL bench --json`."""

import os
import re
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from .dcae import DcaeRecipe
from .egoallo import EgoAlloRecipe
from .far import FarRecipe
from .genmo.recipe import GenmoRecipe
from .layers import Policy
from .recipe import Draws, Recipe, Stepper
from .videogpt import PriorRecipe
from .vpp.recipe import VppRecipe
from .vqvae import VqvaeRecipe

RECIPES: dict[str, type[Recipe]] = {
    "vqvae": VqvaeRecipe,
    "videogpt": PriorRecipe,
    "egoallo": EgoAlloRecipe,
    "dcae": DcaeRecipe,
    "genmo": GenmoRecipe,
    "vpp": VppRecipe,
    "far": FarRecipe,
}


def process_age() -> float:
    ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    return time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")


def peak_resident_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


@contextmanager
def on_all_cores() -> Iterator[None]:
    """OMP_PROC_BIND ties this thread to one core, and with it the compilers that it starts."""
    bound = os.sched_getaffinity(0)
    os.sched_setaffinity(0, bound | os.sched_getaffinity(os.getppid()))
    try:
        yield
    finally:
        os.sched_setaffinity(0, bound)


def seconds_for(device: torch.device, work: Callable[[], object]) -> float:
    wait = torch.get_device_module(device).synchronize
    wait(device)
    start = time.perf_counter()
    work()
    wait(device)
    return time.perf_counter() - start


def gemm_rate(device: torch.device, dtype: torch.dtype) -> float:
    """PyTorch's own, for the product that is Kinema's ceiling."""
    rows = 16384 if device.type == "cuda" else 1024
    a, b = torch.randn(rows, 2048, device=device, dtype=dtype), torch.randn(2048, 512, device=device, dtype=dtype)
    return 2 * rows * 2048 * 512 / min(seconds_for(device, lambda: a @ b) for _ in range(30))


def time_steps(recipe: Recipe, compiled: bool, steps: int, give_up_above: float) -> dict[str, float]:
    """Stops early once a step has taken longer than `give_up_above` seconds."""
    device, stepper = recipe.device, Stepper(recipe)
    Policy.choose(device, recipe.dtype)
    recipe.prepare_for_timing()
    if compiled:
        stepper.compile()
    batch, draws, losses = recipe.random_batch(recipe.config.train.batch_size), Draws(device), []

    def step() -> float:
        return seconds_for(device, lambda: losses.append(stepper.step(batch, draws).clone()))

    # The moments are made by the first update. Made after the first step, they would leave the second short of pages.
    for parameter in stepper.parameters.values():
        parameter.grad = torch.zeros_like(parameter)
    stepper.update()
    with on_all_cores():
        first = step()
    age = process_age()
    for _ in range(3 if device.type == "cuda" else 0):  # until cuDNN has chosen, and the graphs are recorded
        step()
    times = [step()]
    while len(times) < steps and min(times) <= give_up_above:
        times.append(step())
    if not torch.stack(losses).isfinite().all():
        raise FloatingPointError("the loss is not finite, so the timing would mean nothing")
    figures = {
        "seconds_per_step": statistics.median(times),
        "steps": len(times),
        "first_step_seconds": first,
        "seconds_to_first_step_end": age,
        "peak_resident_bytes": peak_resident_bytes(),
        "state_bytes": stepper.state_bytes(),
        "parameters": sum(p.numel() for p in stepper.parameters.values()),
        "gemm_flops_per_second": gemm_rate(device, recipe.dtype),
    }
    return figures | ({"peak_bytes": torch.cuda.max_memory_allocated(device)} if device.type == "cuda" else {})


def time_sampler(recipe: Recipe, compiled: bool, steps: int) -> dict[str, float]:
    (sampler, batch), draws = recipe.sampler(recipe.config.train.batch_size), Draws(recipe.device)
    if compiled:
        sampler.compile()
    with on_all_cores():
        sampler.warm_up(batch, draws)
    times = [seconds_for(recipe.device, lambda: sampler(batch, draws)) for _ in range(steps)]
    return {"seconds_per_step": statistics.median(times), "steps": steps, "peak_resident_bytes": peak_resident_bytes()}
