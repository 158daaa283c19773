"""Every published configuration at its published batch, on a simulated H100 that leaves most of the arithmetic out. It
prints the rows of the table in docs/performance.md."""

import json
import re
import unittest
from pathlib import Path

from recipes import BUILD, CHOSEN, DCAE, FAR, TrainerTest

MEMORY = 80 * 10**9
GPUS = 8  # in FAR's launch command, whose whole batch the configurations have
COUNTS = r"at batch (\d+) in (\w+): (\S+) TFLOP.*least (\S+) GB.*peaks, (\S+) ms, (\d+%).* and (\d+%)"


def published(recipe):
    return sorted(path for pattern in ("published*", "gem_*") for path in Path("configs", recipe.name).glob(pattern))


def settings(recipe, config):
    if recipe not in (DCAE, FAR):
        return [str(config)]
    batch = int(re.findall(r"^batch_size = (\d+)", config.read_text(), re.MULTILINE)[0]) // GPUS
    later_phase = ["loss.disc_start_iter=0"] * (recipe is DCAE)  # which has every network
    return [str(config), "--batch", str(batch), *later_phase]


class Steps(TrainerTest):
    def bench(self, program, given, steps, **environment):
        """Its figures, and the simulator's."""
        report = self.new_run().with_name("report.json")
        output = self.succeed(
            [program, "bench", *given, "--device", "cuda", "--steps", str(steps), "--json"],
            LD_PRELOAD=str(BUILD / "lib/libkinema_sim.so"),
            KINEMA_CUDA_AUTOTUNE="off",
            KINEMA_SIM_ENDS_ONLY="1",
            KINEMA_SIM_GPU="h100",
            KINEMA_SIM_MEMORY=str(MEMORY),
            KINEMA_SIM_REPORT=str(report),
            **environment,
        )
        return json.loads(output.splitlines()[-1]) | json.loads(report.read_text())

    def check_launches(self, program, given, **environment):
        """Without the pool, each tensor has bounds of its own, and what no block wrote is zero."""
        environment |= {"KINEMA_ALLOCATOR": "direct", "KINEMA_CUDNN_CHECK": "off", "KINEMA_SIM_SKIP": "repeats"}
        self.bench(program, given, 0, **environment)

    def check_graph(self, program, given):
        figures = self.bench(program, given, 1, KINEMA_CUDA_CUDNN="off", KINEMA_SIM_SKIP="all")
        self.assertEqual(figures["graph_launches"], 1)
        batch, precision, *counts = re.findall(COUNTS, self.succeed([program, "describe", *given]), re.DOTALL)[0]
        row = [given[0], batch, precision, figures["graph_work"], *counts, f"{figures['peak_bytes'] / 1e9:.1f}"]
        print("", *row, "", sep=" | ", flush=True)

    def test_every_launch_is_legal_and_the_graph_fits(self):
        for recipe in CHOSEN:
            program = str(BUILD / f"bin/kinema-{recipe.name}")
            for config in published(recipe):
                with self.subTest(config):
                    self.check_launches(program, settings(recipe, config))
                    self.check_graph(program, settings(recipe, config))
            # Then the kernels that those runs did not choose.
            given = [*settings(recipe, published(recipe)[0]), "--precision", "bf16"]
            self.check_graph(program, given)
            for hopper in ({}, {"KINEMA_CUDA_HOPPER": "off"}):
                self.check_launches(program, given, KINEMA_CUDA_CUDNN="off", **hopper)


if __name__ == "__main__":
    unittest.main()
