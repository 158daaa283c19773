"""A step of every published configuration at its published batch, on a simulated GPU that runs only the first and last
blocks of each launch. Prints the rows of the table in docs/performance.md."""

import json
import re
import tomllib
import unittest
from pathlib import Path

from recipes import BUILD, CHOSEN, TrainerTest

LIMIT = 80e9
DCAE_GPUS = 8  # in the authors' launch command, whose whole batch the configurations have


def published(recipe):
    return sorted(path for pattern in ("published*", "gem_*") for path in Path("configs", recipe.name).glob(pattern))


def settings(recipe, config):
    if recipe.name != "dcae":
        return []
    batch = tomllib.loads(config.read_text())["train"]["batch_size"] // DCAE_GPUS
    return ["--batch", str(batch), "loss.disc_start_iter=0"]  # the later phase, which has all the networks


class Steps(TrainerTest):
    def check(self, gpu, choose):
        simulator = {"LD_PRELOAD": str(BUILD / "lib/libkinema_sim.so"), "KINEMA_SIM_ENDS_ONLY": "1"}
        for recipe in CHOSEN:
            self.assertTrue(published(recipe))
            for config in choose(published(recipe)):
                with self.subTest(config):
                    program, given = str(BUILD / f"bin/kinema-{recipe.name}"), [config, *settings(recipe, config)]
                    report = self.new_run().with_name("report.json")
                    step = [program, "bench", *given, "--device", "cuda", "--steps", "0", "--json"]
                    output = self.succeed(
                        list(map(str, step)), **simulator, KINEMA_SIM_GPU=gpu, KINEMA_SIM_REPORT=str(report)
                    )
                    figures = json.loads(output.splitlines()[-1])
                    self.assertLess(figures["peak_bytes"], LIMIT)
                    counts = self.succeed(list(map(str, [program, "describe", *given])))
                    print(gpu, config, figures["peak_bytes"] / 1e9, *re.findall("^(?:a step|by count).*", counts, re.M))

    def test_every_launch_is_legal_and_memory_fits(self):
        self.check("h100", list)


if __name__ == "__main__":
    unittest.main()
