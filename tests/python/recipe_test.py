"""A recipe written in Python has the loop's promises, and Python's data sets feed the shipped trainers.

KINEMA_TEST_DEVICE chooses the recipe's device.
"""

import importlib.util
import json
import os
import random
import signal
import subprocess
import sys
import time
import unittest
from dataclasses import replace

import kinema
import numpy as np
from recipe import Classifier
from recipes import DCAE, RECIPES, VPP, TrainerTest, checkpoints, logged, read_tensors

DEVICE = os.environ.get("KINEMA_TEST_DEVICE", "cpu")
on_the_cpu = unittest.skipIf(DEVICE != "cpu", "it does not depend on the device")


class OwnRecipe(TrainerTest):
    def spirals(self, run, more):
        words = f"train --out {run} --device {DEVICE} --threads 1 train.batch_size=16 model.width=8 train.log_every=2"
        return [sys.executable, "-B", "examples/recipe.py", *f"{words} eval.max_batches=1 {more}".split()]

    def finished(self, more):
        self.succeed(self.spirals(run := self.new_run(), more))
        return run

    def test_kills_change_nothing(self):
        steps = 300 if DEVICE == "cpu" else 24  # on the CPU it passes the end of an epoch
        more = f"--steps {steps} --precision fp16 --resume checkpoint.every=3 ema.decay=0.9 eval.every=10"
        run, kills = self.new_run(), 0
        for reached in 1, steps // 3, 2 * steps // 3:
            with subprocess.Popen(self.spirals(run, more), stdout=subprocess.DEVNULL) as process:
                while process.poll() is None and not any(int(c.name[5:]) >= reached for c in checkpoints(run)):
                    time.sleep(0.002)
                time.sleep(random.uniform(0, 0.005))
                process.kill()
            kills += process.returncode == -signal.SIGKILL
        self.succeed(self.spirals(run, more))
        self.assertGreater(kills, 0)
        self.assert_identical(run, self.finished(more))

    def test_two_ranks_train_as_one_does(self):
        more = "--steps 8 --precision fp32 sample.every=0"
        self.assert_close(DCAE, self.finished(f"{more} --devices 2"), self.finished(more))

    @unittest.skipIf(DEVICE == "cpu", "only a GPU has graphs")
    def test_no_python_runs_in_a_steady_step(self):
        calls = []

        class Counted(Classifier):
            def forward(self, batch):
                calls.append(1)
                return super().forward(batch)

        self.assertEqual(Counted.run(*self.spirals(self.new_run(), "--steps 12 eval.every=0 sample.every=0")[3:]), 0)
        self.assertIn(len(calls), range(1, 5))

    @on_the_cpu
    def test_it_learns_and_has_the_other_commands(self):
        run = self.finished("--steps 300 model.width=32 train.batch_size=64 train.accumulate=2")
        self.assertTrue((run / "samples/step-300.png").exists())
        loaded = Classifier.load(run, {"machine.device": "cpu"})
        batch = next(iter(kinema.data.Loader(loaded.dataset("test"), 256)))
        self.assertGreater(loaded.forward(batch)["accuracy"].item(), 0.95)
        self.assertEqual(loaded.model[3].num_batches_tracked.item(), 600)
        program = self.spirals(run, "")[:3]
        self.assertIn('"accuracy"', self.succeed([*program, "eval", str(run), "--json", "--device", "cpu"]))
        self.assertIn("parameters: 1250", self.succeed([*program, "describe"]))
        self.refuse([*program, "describe", "model.widht=3"], "model.width")

    @on_the_cpu
    def test_a_skipped_update_leaves_no_trace_and_a_mistake_is_an_error(self):
        class Spoilt(Classifier):
            def forward(self, batch):
                return super().forward(batch)["loss"] / 0

        class Lossless(Classifier):
            def forward(self, batch):
                return batch["point"]

        words = ["--device", "cpu", "--threads", "1", "--steps", "2", "sample.every=0", "eval.every=0"]
        self.assertEqual(Lossless.run("train", "--out", run := self.new_run(), *words), 2)
        self.assertTrue(run.exists())  # so it was not the command line that it refused
        self.assertEqual(Spoilt.run("train", "--out", run := self.new_run(), *words), 0)
        saved = read_tensors(checkpoints(run)[-1] / "model.safetensors")
        self.assertEqual((saved["3.num_batches_tracked"], set(saved["3.running_var"])), ([0], {1}))

    @on_the_cpu
    def test_validation_leaves_no_trace_and_a_late_buffer_is_refused(self):
        models = []

        class Counting(Classifier):
            def build(self):
                models.append(model := super().build())
                for name in "indexed", "copied", "assigned", "unsaved":
                    model.register_buffer(name, kinema.zeros(2), persistent=name != "unsaved")
                model.register_buffer("late", None)
                model.frozen = kinema.nn.Parameter(kinema.zeros(2), requires_grad=False)
                return model

            def forward(self, batch):
                model = self.model
                model.indexed[0] += 1
                model.copied.index_copy_(0, kinema.tensor([0]), model.copied[:1] + 1)
                model.assigned.data = model.assigned + 1
                model.unsaved += 1
                model.frozen.data.add_(1)
                return super().forward(batch)

        class Late(Counting):
            def forward(self, batch):
                self.model.late = kinema.ones(1)
                return super().forward(batch)

        words = ["--device", "cpu", "--threads", "1", "--steps", "3", "eval.every=1", "eval.max_batches=2"]
        self.assertEqual(Counting.run("train", "--out", run := self.new_run(), *words), 0)
        saved = read_tensors(checkpoints(run)[-1] / "model.safetensors")
        self.assertEqual([saved[name][0] for name in ("indexed", "copied", "assigned", "frozen")], [3] * 4)
        self.assertEqual(models[-1].unsaved.tolist(), [3, 3])
        self.assertEqual(Late.run("train", "--out", self.new_run(), *words), 2)

    @on_the_cpu
    def test_a_shipped_network_learns_inside_it(self):
        source = self.first_run(DCAE)

        class Tuned(kinema.Recipe):
            def build(self):
                autoencoder = kinema.models.DCAE(source, {"machine.device": "cpu"}).requires_grad_()
                return kinema.nn.ModuleDict({"autoencoder": autoencoder, "mixer": kinema.nn.Conv2d(4, 4, 1)})

            def dataset(self, split):
                return [{"image": np.full((3, 8, 8), i / 8, np.float32)} for i in range(8)]

            def forward(self, batch):
                latents = self.model.mixer(self.model.autoencoder.encode(batch["image"]))
                return (self.model.autoencoder.decode(latents) - batch["image"]).square().mean()

        run = self.new_run()
        self.assertEqual(Tuned.run("train", "--out", run, "--device", "cpu", "--steps", 2, "train.batch_size=4"), 0)
        name, tuned = next(Tuned.load(run, {"machine.device": "cpu"}).model.autoencoder.named_parameters())
        self.assertEqual(tuned.flatten().tolist(), read_tensors(checkpoints(run)[-1] / "autoencoder.safetensors")[name])
        self.assertFalse(tuned.equal(kinema.load(source)[name]))


@on_the_cpu
class Fed(TrainerTest):
    def test_each_trainer_takes_its_own_items_from_python(self):
        for recipe in set(RECIPES) - {VPP}:
            with self.subTest(recipe.name):
                own = kinema.models.Model(recipe.name, self.first_run(recipe), {"machine.device": "cpu"}).dataset()
                items = [{name: value.numpy() for name, value in own[i].items()} for i in range(4)]
                words = self.command(recipe, run := self.new_run(), "--steps 2 data.path=")[1:]
                self.assertEqual(kinema.run_trainer(recipe.name, lambda split, items=items: items, words), 0)
                self.assertIn("4 items of list", (run / "train.log").read_text())
                self.assertFalse((run / "data").exists())
                self.assertTrue(np.isfinite(logged(run)[0]["loss"]))

    @unittest.skipUnless(importlib.util.find_spec("pyarrow"), "it needs pyarrow")
    def test_a_lerobot_data_set_feeds_vpp(self):
        import pyarrow.parquet

        root, generator, camera = self.new_run(), np.random.default_rng(0), "observation.images.top"
        info = {
            "codebase_version": "v2.1",
            "chunks_size": 1000,
            "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
            "video_path": "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
            "features": {
                camera: {"dtype": "video", "shape": [24, 32, 3]},
                "observation.state": {"dtype": "float32", "shape": [3]},
                "action": {"dtype": "float32", "shape": [5]},
            },
        }
        for folder in "meta", "data/chunk-000", f"videos/chunk-000/{camera}":
            (root / folder).mkdir(parents=True)
        (root / "meta/info.json").write_text(json.dumps(info))
        episodes = [{"episode_index": i, "tasks": ["push left"], "length": 18} for i in range(3)]
        (root / "meta/episodes.jsonl").write_text("\n".join(map(json.dumps, episodes)))
        for i in range(3):
            columns = {"action": generator.normal(90, 10, (18, 5)), "observation.state": generator.normal(size=(18, 3))}
            table = pyarrow.table({name: values.tolist() for name, values in columns.items()})
            pyarrow.parquet.write_table(table, root / f"data/chunk-000/episode_{i:06d}.parquet")
            video = generator.integers(256, size=(18, 24, 32, 3), dtype=np.uint8)
            kinema.data.write_video(root / f"videos/chunk-000/{camera}/episode_{i:06d}.mp4", video)

        without_files = replace(VPP, settings=VPP.settings.replace("data.path={own}/data", ""))
        program, run = [sys.executable, "-B", "examples/lerobot_vpp.py", str(root)], self.new_run()
        self.assertIn(
            "actions are standardised", self.succeed(program + self.command(without_files, run, "--steps 2")[1:])
        )
        self.assertLess(logged(run)[0]["loss"], 10)
        self.assertIn("action_mse", self.succeed([*program, "eval", str(run), "--device", "cpu"]))


if __name__ == "__main__":
    unittest.main()
