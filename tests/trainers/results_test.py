"""With default settings, a result is right or is an error."""

import math
import re
import shutil
import unittest
from pathlib import Path

from recipes import (
    BUILD,
    DCAE,
    EGOALLO,
    GENMO,
    ON_VIDEO,
    PRIOR,
    VPP,
    VQVAE,
    TrainerTest,
    checkpoints,
    edit_tensors,
    for_each,
    read_tensors,
    write_video,
)


def scale_up(_name, values):
    for i, value in enumerate(values):
        values[i] = value * 1e30 + 1e25


class NotFinite(TrainerTest):
    def spoilt(self, recipe, edit, more=""):
        run = self.train(recipe, f"--steps 1 ema.decay=0 {more}")
        edit_tensors(checkpoints(run)[-1] / "model.safetensors", edit)
        return run

    @for_each()
    def test_a_nan_among_the_weights_is_named_on_loading(self, recipe):
        names = []

        def spoil_one(name, values):
            if name.endswith("weight") and not names:
                names.append(name)
                values[-1] = math.nan

        run, out = self.spoilt(recipe, spoil_one), self.new_run()
        for command in (
            self.command(recipe, run, "--resume --steps 2"),
            self.command(recipe, out, f"--init {run} --steps 1"),
            self.other_command(recipe, f"eval {run}"),
            self.other_command(recipe, f"sample {run} --out {out}"),
            self.other_command(recipe, f"export {run} --out {out}.safetensors"),
        ):
            self.refuse(command, f"{names[0]} holds NaN")

    @for_each()
    def test_a_model_that_overflows_gives_no_result(self, recipe):
        run, out = self.spoilt(recipe, scale_up), self.new_run()
        self.refuse(self.other_command(recipe, f"eval {run}"), "is not finite", status=1)
        self.assertEqual(self.attempt(self.other_command(recipe, f"sample {run} --out {out}")).returncode, 1)
        self.assertFalse(out.exists())
        for _ in range(2):  # the second has nothing to do
            self.refuse(self.command(recipe, run, "--resume --steps 2 sample.every=2"), "held-out loss", status=1)

    def test_nor_do_its_latents(self):
        vqvae = self.spoilt(VQVAE, scale_up)
        self.refuse(self.command(PRIOR, self.new_run(), f"--steps 1 --vqvae_ckpt {vqvae}"), "has diverged", status=1)
        out = self.new_run()
        encode = f"encode {self.spoilt(DCAE, scale_up)} --data {self.new_data(DCAE)} --out {out}"
        self.refuse(self.other_command(DCAE, encode), "what the encoder made holds", status=1)
        self.assertFalse(out.exists())


class Weights(TrainerTest):
    def export(self, recipe, source):
        file = self.new_run().with_suffix(".safetensors")
        self.succeed(self.other_command(recipe, f"export {source} --out {file}"))
        return file

    @for_each()
    def test_init_takes_the_weights_that_export_does(self, recipe):
        run = self.train(recipe, "--steps 3 ema.decay=0.5 schedule.warmup_steps=0")
        new = self.train(recipe, f"--init {run} --steps 1 optimizer.lr=0 schedule.warmup_steps=0")
        averages = read_tensors(run / "checkpoints/best/ema.safetensors")
        live = read_tensors(run / "checkpoints/best/model.safetensors")
        self.assertNotEqual(averages, {name: live[name] for name in averages})
        for file in (self.export(recipe, run), new / "checkpoints/last/model.safetensors"):
            weights = read_tensors(file)
            self.assertEqual({name: weights[name] for name in averages}, averages)

    @for_each()
    def test_an_export_is_read_like_its_run(self, recipe):
        run = self.train(recipe, "--steps 2 ema.decay=0")
        file = self.export(recipe, run)
        self.assertEqual(self.scores(recipe, str(file)), self.scores(recipe, str(run)))
        self.succeed(self.other_command(recipe, f"sample {file} --out {self.new_run()}.png"))

        bare = self.new_run().with_suffix(".safetensors")  # as if saved from PyTorch
        self.succeed([str(BUILD / "bin/kinema"), "convert", str(run), str(bare), "--under", "model."])
        measured = re.search(r"^\[vae\]$.*?^scaling_factor = (\S+)", (run / "config.toml").read_text(), re.M | re.S)
        by_hand = f"{bare} vae.scaling_factor={measured[1]}" if measured else bare  # only the export holds settings
        runs = [self.train(recipe, f"--steps 1 ema.decay=0 --init {source}") for source in (file, by_hand)]
        self.assertEqual(*(read_tensors(new / "checkpoints/last/model.safetensors") for new in runs))

    def test_a_prior_takes_the_average_of_its_vqvae(self):
        vqvae = self.train(VQVAE, "--steps 3 ema.decay=0.5")
        prior = self.train(PRIOR, f"--steps 1 --vqvae_ckpt {vqvae}")
        self.assertEqual(
            read_tensors(prior / "checkpoints/last/vqvae.safetensors"), read_tensors(self.export(VQVAE, vqvae))
        )

    def test_the_latent_cache_follows_the_content_of_frames(self):
        data = shutil.copytree(self.first_run(VPP) / "data", self.new_run())
        runs = [self.train(VPP, f"data.path={data} data.cache_latents={on} --steps 16") for on in ("true", "false")]
        for frame in data.glob("*/*.npz"):
            times = shutil.copy2(frame, self.root / "times")
            shutil.copy(self.first_run(VPP) / "data/training/episode_0000000.npz", frame)
            shutil.copystat(times, frame)
        for run in runs:
            self.succeed(self.command(VPP, run, f"data.path={data} --resume --steps 20"))
        self.assertEqual(*(read_tensors(run / "checkpoints/last/model.safetensors") for run in runs))

    def test_a_condition_that_would_be_ignored_is_refused(self):
        words = f"sample {self.first_run(PRIOR)} --data {self.new_data(PRIOR)} --out {self.new_run()}"
        self.refuse(self.other_command(PRIOR, words), "would ignore a video")


class Reports(TrainerTest):
    def value(self, recipe, key, words=""):
        return re.search(
            rf"^{key} = (.*?) +#", self.succeed(self.other_command(recipe, f"describe --keys {words}")), re.M
        )[1]

    def test_the_authors_faults_are_in_the_published_files_alone(self):
        for recipe, key, theirs in (
            (VQVAE, "reset_on_restart", "false"),
            (DCAE, "pool_adaptive_weight", "false"),
            (EGOALLO, "train_splits", '["train", "val"]'),
            (VPP, "use", "false"),
            (VPP, "causal_cross_attention", "true"),
            (VPP, "fps", "4"),
        ):
            self.assertNotEqual(self.value(recipe, key), theirs)
            published = Path("configs", recipe.name).glob("published*.toml")
            self.assertEqual({self.value(recipe, key, str(file)) for file in published}, {theirs})
        self.assertEqual(self.value(VPP, "total_steps"), "0")
        self.assertEqual(self.value(VQVAE, "reset_on_restart", "--cfg vae_res64_ds222"), "false")
        self.assertEqual(
            self.value(DCAE, "pool_adaptive_weight", "-opt tests/cases/dcae/sample/far/options.yml"), "false"
        )

    @for_each()
    def test_early_notes_reach_the_log_in_lines(self, recipe):
        more = "--steps 1"
        if recipe is not VPP:  # which warns of its random networks
            data = self.new_data(recipe, "a b c .d")
            more += f" data.path={data}" + (" data.repeats=4" if recipe is GENMO else "")
        if recipe in ON_VIDEO:
            write_video(data / "short.npy", 2)
        run = self.new_run()
        console = self.succeed(self.command(recipe, run, more))
        self.assertFalse(console.startswith("training"))
        self.assertEqual((run / "train.log").read_text(), console)
        self.assertNotIn("\\x0a", console)

    @for_each()
    def test_bench_calls_only_the_fixed_rule_deterministic(self, recipe):
        words = f"bench {self.first_run(recipe)}/config.toml --steps 0 machine.fast="
        self.assertNotIn("deterministic", self.succeed(self.other_command(recipe, words + "true")))
        self.assertIn("deterministic", self.succeed(self.other_command(recipe, words + "false")))


if __name__ == "__main__":
    unittest.main()
