"""A step of every published configuration at its published batch, on simulated GPUs that run only the first and last
blocks of each launch. It prints the rows of the table in docs/performance.md."""

import json
import re
import unittest
from pathlib import Path

from recipes import BUILD, CHOSEN, DCAE, TrainerTest

LIMIT = 80e9
DCAE_GPUS = 8  # in the authors' launch command, whose whole batch the configurations have
COUNTS = r"at batch (\d+) in (\w+): (\S+) TFLOP.*at least (\S+) GB.*peaks, (\S+) ms, (\d+%).* and (\d+%)"


def published(recipe):
    return sorted(path for pattern in ("published*", "gem_*") for path in Path("configs", recipe.name).glob(pattern))


def settings(recipe, config):
    if recipe is not DCAE:
        return [str(config)]
    batch = int(re.findall(r"^batch_size = (\d+)", config.read_text(), re.MULTILINE)[0]) // DCAE_GPUS
    return [str(config), "--batch", str(batch), "loss.disc_start_iter=0"]  # the later phase, which has every network


class Steps(TrainerTest):
    def step(self, program, given, **environment):
        """Its launches, and its peak memory with the kernels' workspace."""
        path = self.new_run().with_name("report.json")
        output = self.succeed(
            [program, "bench", *given, "--device", "cuda", "--steps", "0", "--json"],
            LD_PRELOAD=str(BUILD / "lib/libkinema_sim.so"),
            KINEMA_SIM_ENDS_ONLY="1",
            KINEMA_SIM_GPU="h100",
            KINEMA_SIM_REPORT=str(path),
            **environment,
        )
        report = json.loads(path.read_text())
        return report["launches"] + report["matmuls"], json.loads(output.splitlines()[-1])["peak_bytes"]

    def test_every_launch_is_legal_and_memory_fits(self):
        for recipe in CHOSEN:
            self.assertTrue(published(recipe))
            for config in published(recipe):
                with self.subTest(config):
                    program, given = str(BUILD / f"bin/kinema-{recipe.name}"), settings(recipe, config)
                    launches, peak = self.step(program, given)
                    self.assertLess(peak, LIMIT)
                    counts = re.findall(COUNTS, self.succeed([program, "describe", *given]), re.DOTALL)[0]
                    print(
                        "", config, *counts[:2], launches, *counts[2:], f"{peak / 1e9:.1f}", "", sep=" | ", flush=True
                    )


if __name__ == "__main__":
    unittest.main()
