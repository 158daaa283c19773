"""A step of every published configuration at its published batch, on simulated GPUs that run only the first and last
blocks of each launch. It prints the rows of the table in docs/performance.md."""

import json
import re
import unittest
from pathlib import Path

from recipes import BUILD, CHOSEN, DCAE, TrainerTest

LIMIT = 80e9
DCAE_GPUS = 8  # in the authors' launch command, whose whole batch the configurations have
COUNTS = (
    r"at batch (\d+) in (\w+): (\S+) TFLOP.* (\d+) kernel calls.*least (\S+) GB.*peaks, (\S+) ms, (\d+%).* and (\d+%)"
)


def published(recipe):
    return sorted(path for pattern in ("published*", "gem_*") for path in Path("configs", recipe.name).glob(pattern))


def settings(recipe, config):
    if recipe is not DCAE:
        return [str(config)]
    batch = int(re.findall(r"^batch_size = (\d+)", config.read_text(), re.MULTILINE)[0]) // DCAE_GPUS
    return [str(config), "--batch", str(batch), "loss.disc_start_iter=0"]  # the later phase, which has every network


class Steps(TrainerTest):
    def step(self, program, given, **environment):
        """Its peak memory, with the kernels' workspace."""
        output = self.succeed(
            [program, "bench", *given, "--device", "cuda", "--steps", "0", "--json"],
            LD_PRELOAD=str(BUILD / "lib/libkinema_sim.so"),
            KINEMA_ALLOCATOR="direct",
            KINEMA_CUDNN_CHECK="off",
            KINEMA_SIM_ENDS_ONLY="1",
            KINEMA_SIM_GPU="h100",
            **environment,
        )
        peak = json.loads(output.splitlines()[-1])["peak_bytes"]
        self.assertLess(peak, LIMIT)
        return peak

    def tabulate(self, program, given, **environment):
        peak = self.step(program, given, **environment)
        counts = re.findall(COUNTS, self.succeed([program, "describe", *given]), re.DOTALL)[0]
        print("", given[0], *counts, f"{peak / 1e9:.1f}", "", sep=" | ", flush=True)

    def test_every_launch_is_legal_and_memory_fits(self):
        for recipe in CHOSEN:
            program = str(BUILD / f"bin/kinema-{recipe.name}")
            for config in published(recipe):
                with self.subTest(config):
                    self.tabulate(program, settings(recipe, config))
            # Then the kernels that those runs did not choose.
            given = [*settings(recipe, published(recipe)[0]), "--precision", "bf16"]
            self.tabulate(program, given, KINEMA_CUDA_CUDNN="off")
            self.step(program, given, KINEMA_CUDA_CUDNN="off", KINEMA_CUDA_HOPPER="off")


if __name__ == "__main__":
    unittest.main()
