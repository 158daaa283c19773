"""What a run holds out is chosen once, is never trained on, and decides nothing that it is then scored for."""

import os
import re
import shutil
import unittest

from recipes import (
    DCAE,
    EGOALLO,
    GENMO,
    ON_FILES,
    ON_VIDEO,
    PRIOR,
    VPP,
    VQVAE,
    TrainerTest,
    checkpoints,
    edit_state,
    for_each,
    logged,
    write_video,
)

BASELINES = {
    PRIOR: ("eval.baseline_epochs=1", "count_baseline_loss"),
    EGOALLO: ("eval.mean_pose=true", "mean_pose_mpjpe"),
    GENMO: ("eval.mean_pose=true", "own/mean_pose_mpjpe"),
}


def split_of(run):
    """The stems of each role's files, without EgoAllo's data set and mirror images."""
    roles = {}
    for role, name in (line.split("\t") for line in (checkpoints(run)[-1] / "split.tsv").read_text().splitlines()):
        if role in ("train", "validation", "test", "class"):
            roles.setdefault(role, set()).add(re.sub(r"^BVH/|(_reflect)?\.\w+$", "", name))
    return roles


def best_of(run):
    return int(os.readlink(run / "checkpoints/best").removeprefix("step-"))


class OnData(TrainerTest):
    def on(self, recipe, run, data, more=""):
        repeats = "data.repeats=4" if recipe is GENMO else ""
        return self.command(recipe, run, f"--steps 1 data.path={data} {repeats} {more}")

    def train_on(self, recipe, data, more=""):
        run = self.new_run()
        self.succeed(self.on(recipe, run, data, more))
        return run


class Splits(OnData):
    @for_each(*ON_FILES)
    def test_later_files_move_nothing(self, recipe):
        data = self.new_data(recipe)
        run = self.train_on(recipe, data)
        self.assertEqual(split_of(run)["test"], {"b"})
        words = f"{run} {BASELINES.get(recipe, [''])[0]}"
        before = self.scores(recipe, words)

        for stem in "cdfgh":
            self.write_item(recipe, data / stem)
        self.assertNotEqual(split_of(self.train_on(recipe, data))["test"], {"b"}, "a new run would choose another")
        self.assertEqual(self.scores(recipe, words), before)
        self.assertEqual(split_of(self.train_on(recipe, data, f"--init {run}"))["test"], {"b"})
        moved = data.rename(data.with_name("moved"))
        self.succeed(self.on(recipe, run, moved, "--resume --steps 2"))
        self.assertEqual((split_of(run)["test"], split_of(run)["train"]), ({"b"}, set("acdefgh")))

    @for_each(*ON_FILES)
    def test_a_held_out_file_that_is_renamed_is_not_trained_on(self, recipe):
        data = self.new_data(recipe)
        run = self.train_on(recipe, data)
        held_out = next(data.glob("b.*"))
        held_out.rename(held_out.with_stem("m"))
        self.refuse(self.other_command(recipe, f"eval {run}"), "which this run holds out")
        self.refuse(self.on(recipe, run, data, "--resume --steps 2"), "accept.data=true")
        self.succeed(self.on(recipe, run, data, "--resume --steps 2 accept.data=true"))
        self.assertEqual(split_of(run)["test"], {"m"})

    @for_each(*ON_FILES)
    def test_patterns(self, recipe):
        data = self.new_data(recipe, "a a1 a[1] x,y")
        self.refuse(self.on(recipe, self.new_run(), data, "data.held_out=a,typo"), '"typo" matches nothing')
        run = self.train_on(recipe, data, "data.held_out=['a[1]','x,y']")
        self.assertEqual(split_of(run)["test"], {"a[1]", "x,y"})

    @for_each(*ON_FILES)
    def test_a_folder_for_validation_is_a_split(self, recipe):
        for name in ("val", "valid", "validation"):
            run = self.train_on(recipe, self.new_data(recipe, f"train/a train/b {name}/c"))
            self.assertEqual(split_of(run), {"train": {"train/a", "train/b"}, "test": {f"{name}/c"}})
        self.assertIn("also chose this checkpoint", self.succeed(self.other_command(recipe, f"eval {run}")))

    @for_each(*ON_FILES, VPP)
    def test_the_test_split_chooses_no_checkpoint(self, recipe):
        if recipe is VPP:
            data = shutil.copytree(self.first_run(VPP) / "data", self.new_run())
            shutil.copytree(data / "training", data / "test")
        else:
            data = self.new_data(recipe, "train/a train/b val/c test/d")
        without_test = shutil.copytree(data, self.new_run(), ignore=shutil.ignore_patterns("test"))
        more = "data.augment=false" if recipe in ON_VIDEO else ""
        run, reference = (self.train_on(recipe, folder, more) for folder in (data, without_test))
        self.assertEqual(logged(run), logged(reference))
        self.assertNotEqual(self.scores(recipe, str(run))["loss"], self.scores(recipe, str(reference))["loss"])
        self.assertNotIn("also chose", self.succeed(self.other_command(recipe, f"eval {run}")))

    @for_each(*ON_FILES)
    def test_each_file_is_found_once_and_no_output_is_data(self, recipe):
        data = self.new_data(recipe, "a b c .hidden/d .e")
        (data / "again").symlink_to(".")
        first = next(data.glob("b.*"))
        first.with_stem("0").symlink_to(first)
        (data / "elsewhere").symlink_to(self.new_data(recipe, "f"))
        self.succeed(self.other_command(recipe, f"sample {self.first_run(recipe)} --out {data}/shown"))
        if recipe is GENMO:
            self.succeed(self.other_command(recipe, f"prepare {data} --out {data}/prepared"))
        for run in (data / "runs/first", data):
            self.succeed(self.on(recipe, run, data, "sample.every=1"))
            output = self.succeed(self.on(recipe, run, data, "--resume --steps 2"))
            self.assertEqual(split_of(run)["train"] | split_of(run)["test"], {"a", "b", "c", "elsewhere/f"})
            for reason in ("hidden", "a second name", "a run's folder", "Kinema's own output"):
                self.assertRegex(output, f"passed over .*: {reason}")

    def test_clips_of_two_lengths_share_one_split(self):
        data = self.new_data(DCAE, "a e f")
        write_video(data / "b.npy", 5)
        split = split_of(self.train_on(DCAE, data, "test_data.n_frames=8"))
        self.assertEqual((len(split["test"]), split["test"] & split["train"]), (2, set()), "b is too short to score")
        write_video(lone := data.with_name("lone.npy"), 20)
        log = self.succeed(self.on(DCAE, self.new_run(), lone, "test_data.n_frames=8"))
        self.assertEqual(re.findall("held out: frames .*", log), ["held out: frames 12 to 19"] * 2)

    def test_a_prior_holds_out_what_its_vqvae_did(self):
        data = self.new_data(VQVAE)
        vqvae = self.train_on(VQVAE, data)
        self.write_item(VQVAE, data / "d")
        self.assertEqual(split_of(self.train_on(PRIOR, data, f"--vqvae_ckpt {vqvae}"))["test"], {"b"})

    def test_classes_keep_their_labels(self):
        data = self.new_data(PRIOR, "train/m/a train/n/b test/m/c test/n/d")
        run = self.train_on(PRIOR, data, "--steps 20 cond.class_cond=true")
        alone, relabelled = (
            self.scores(PRIOR, f"{run} --data {self.new_data(PRIOR, stem)}") for stem in ("n/d n/e", "m/d m/e")
        )
        self.assertNotEqual(alone, relabelled)
        before = self.scores(PRIOR, str(run))
        self.write_item(PRIOR, data / "train/first/e")
        self.assertEqual(self.scores(PRIOR, str(run)), before)
        self.refuse(self.on(PRIOR, run, data, "--resume --steps 21"), "the data adds first")

    @for_each(*ON_FILES)
    def test_a_run_of_format_1_keeps_the_split_of_its_rule(self, recipe):
        data = self.new_data(recipe, "train/a train/c train/l val/d")
        run = self.train_on(recipe, data, "data.held_out=a" if recipe is EGOALLO else "")  # which stored its choice

        def as_format_1(text):
            lines = text.replace("format = 2", "format = 1").splitlines()
            return "".join(
                re.sub(r', "[^"]*"\]', "]", s) + "\n" for s in lines if not s.startswith(("basis", "failed"))
            )

        (run / "checkpoints/step-1/split.tsv").unlink()
        edit_state(run / "checkpoints/step-1", as_format_1)
        self.succeed(self.on(recipe, run, data, "--resume --steps 2"))
        by_hash = {"train/l"}
        self.assertEqual(split_of(run)["test"], {EGOALLO: {"train/a"}, GENMO: {"train/c"}}.get(recipe, by_hash))
        self.assertIn("val/d", split_of(run)["train"])


class Ranking(OnData):
    def with_an_unbeatable_best(self, run):
        edit_state(checkpoints(run)[-1], lambda text: re.sub(r"\nloss = \S+", "\nloss = 1e-30", text))
        return run

    @for_each()
    def test_losses_compare_only_on_unchanged_data(self, recipe):
        data = shutil.copytree(self.first_run(VPP) / "data", self.new_run()) if recipe is VPP else self.new_data(recipe)
        run = self.with_an_unbeatable_best(self.train_on(recipe, data))
        data = data.rename(data.with_name("moved"))
        self.succeed(self.on(recipe, run, data, "--resume --steps 2"))
        self.assertEqual(best_of(run), 1)

        if recipe is VPP:
            frames = sorted(data.glob("validation/*.npz"))
            for frame, content in zip(frames, [frame.read_bytes() for frame in reversed(frames)], strict=True):
                frame.write_bytes(content)
        else:
            other = self.write_item(recipe, data / "other")
            other.replace(other.with_stem("b"))
        self.succeed(self.on(recipe, run, data, "--resume --steps 3"))
        self.assertEqual(best_of(run), 3)

    @for_each()
    def test_from_takes_the_last_step_and_a_run_without_validation_stands_for_it(self, recipe):
        run = self.with_an_unbeatable_best(self.train(recipe, "--steps 1"))
        self.succeed(self.command(recipe, run, "--resume --steps 2"))
        self.assertIn("after step 2 ", self.succeed(self.command(recipe, self.new_run(), f"--from {run} --steps 3")))
        export = self.other_command(recipe, f"export {run} --out {run}.safetensors")
        self.assertIn("(step 1", self.succeed(export))
        self.succeed(self.command(recipe, run, "--resume --steps 3 eval.every=0"))
        self.assertIn("(step 3", self.succeed(export))

    def test_the_best_is_of_the_last_phase(self):
        run = self.with_an_unbeatable_best(self.train(DCAE, "--steps 1"))
        self.succeed(self.command(DCAE, run, "--resume --steps 5"))
        self.assertEqual(best_of(run), 1)
        self.succeed(self.command(DCAE, run, "--resume --steps 6"))
        self.assertEqual(best_of(run), 6)


class Baselines(OnData):
    @for_each(*BASELINES)
    def test_they_are_fitted_to_the_runs_training_data(self, recipe):
        setting, figure = BASELINES[recipe]
        scored = self.new_data(recipe, "x y")
        sources = [self.new_data(recipe, stems) for stems in ("a b c", "d e f")]
        runs = [self.train_on(recipe, data) for data in sources]
        first, second = (self.scores(recipe, f"{run} --data {scored} {setting}")[figure] for run in runs)
        self.assertNotEqual(first, second)
        shutil.rmtree(sources[0])
        self.assertNotIn(figure, self.scores(recipe, f"{runs[0]} --data {scored} {setting}"))

    def test_vpps_mean_action_is_that_of_training(self):
        data = shutil.copytree(self.first_run(VPP) / "data", self.new_run())
        words = f"{self.train_on(VPP, data)} --data {self.first_run(VPP)}/data/validation eval.shuffled_inputs=false"
        before = self.scores(VPP, words)["mean_action_mse"]
        for frame in data.glob("training/*.npz"):
            shutil.copy(data / "validation/episode_0000000.npz", frame)
        self.assertGreater(self.scores(VPP, words)["mean_action_mse"], 1.2 * before)

    def test_perplexity_is_of_the_whole_set(self):
        one, all_at_once = (self.scores(VQVAE, f"{self.first_run(VQVAE)} --batch {size}") for size in (1, 64))
        self.assertGreater(one["perplexity"], 1)
        self.assertAlmostEqual(one["perplexity"] / all_at_once["perplexity"], 1, delta=1e-5)

    def test_accumulation_changes_no_held_out_loss(self):
        whole, parts = (self.scores(EGOALLO, f"{self.first_run(EGOALLO)} train.accumulate={n}") for n in (1, 4))
        self.assertAlmostEqual(parts["loss"] / whole["loss"], 1, delta=1e-5)


if __name__ == "__main__":
    unittest.main()
