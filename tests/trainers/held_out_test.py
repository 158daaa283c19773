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


def as_format_1(run):
    def edit(text):
        lines = text.replace("format = 2", "format = 1").splitlines()
        return "".join(re.sub(r', "[^"]*"\]', "]", s) + "\n" for s in lines if not s.startswith(("basis", "failed")))

    (checkpoints(run)[-1] / "split.tsv").unlink()
    edit_state(checkpoints(run)[-1], edit)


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
    def test_a_run_that_goes_on_loses_no_held_out_item(self, recipe):
        data = self.new_data(recipe, "in/a in/b in/c in/d in/e")
        run = self.train_on(recipe, data / "in", "data.held_out=b,c")
        renamed = shutil.copytree(data / "in", self.new_run())
        held_out = next(renamed.glob("b.*"))
        held_out.rename(held_out.with_stem("m"))
        for folder, more in ((data, ""), (renamed, "data.held_out=[]"), (data / "in", "data.held_out=c")):
            self.refuse(self.on(recipe, run, folder, f"--resume --steps 2 {more}"), "accept.data=true")
        self.refuse(self.on(recipe, self.new_run(), data, f"--from {run} --steps 2"), "accept.data=true")
        self.assertEqual(split_of(self.train_on(recipe, data, f"--init {run}"))["test"], {"in/b", "in/c"})
        self.succeed(self.on(recipe, run, data / "in", "--resume --steps 2 data.held_out=a,b,c"))
        self.assertEqual(split_of(run)["test"], set("abc"))

    def test_a_new_run_on_other_data_is_not_misled_by_a_name(self):
        run = self.train_on(VQVAE, self.new_data(VQVAE, "train/a test/b"))
        other = self.new_data(VQVAE, "train/a val/c test/b test/d")
        for recipe, start in ((VQVAE, "--init"), (PRIOR, "--vqvae_ckpt")):
            split = split_of(self.train_on(recipe, other, f"{start} {run}"))
            self.assertEqual((split["validation"], split["test"]), ({"val/c"}, {"test/b", "test/d"}))

        run = self.train_on(VQVAE, self.new_data(VQVAE))
        more = self.new_data(VQVAE, " ".join("abcdefghijklmnopqrst"))
        self.assertEqual(split_of(self.train_on(VQVAE, more, f"--init {run}"))["test"], {"b", "d"})

        short, long = (self.new_run().with_name("a.npy") for _ in range(2))
        write_video(short, 12)
        write_video(long, 100)
        command = self.on(VQVAE, self.new_run(), long, f"--init {self.train_on(VQVAE, short)}")
        self.assertIn("held out: frames 90 to 99", self.succeed(command))

    @for_each(*ON_FILES)
    def test_a_copy_is_scored_like_the_data(self, recipe):
        data = self.new_data(recipe)
        run, copy = self.train_on(recipe, data), shutil.copytree(data, self.new_run())
        self.assertEqual(self.scores(recipe, f"{run} --data {copy}"), self.scores(recipe, str(run)))
        self.write_item(recipe, copy / "f")
        output = self.succeed(self.other_command(recipe, f"eval {run} --data {copy}"))
        self.assertIn("names of 4 of the 8" if recipe is EGOALLO else "names of 2 of the 4", output)

    def test_egoallos_patterns_follow_it_to_data_that_has_them(self):
        run = self.train_on(EGOALLO, self.new_data(EGOALLO), "data.held_out=a")
        other = self.new_data(EGOALLO, "a f")
        self.assertEqual(self.scores(EGOALLO, f"{run} --data {other}"), self.scores(EGOALLO, str(run)))

    def test_prepared_clips_keep_the_roles_of_their_sources(self):
        data = self.new_data(GENMO)
        run = self.train_on(GENMO, data, "data.held_out=e")
        before = self.scores(GENMO, str(run))
        self.succeed(self.other_command(GENMO, f"prepare {data} --out {data}"))
        self.assertEqual(self.scores(GENMO, str(run)), before)
        self.succeed(self.on(GENMO, run, data, "--resume --steps 2"))
        self.assertEqual(split_of(run), {"train": {"a", "b"}, "test": {"e"}})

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
            data = self.new_data(recipe, "train/a train/b val/c test/d test/e")
        without_test = shutil.copytree(data, self.new_run(), ignore=shutil.ignore_patterns("test"))
        more = "data.augment=false" if recipe in ON_VIDEO else ""
        run, reference = (self.train_on(recipe, folder, more) for folder in (data, without_test))
        self.assertEqual(logged(run), logged(reference))
        output = self.succeed(self.other_command(recipe, f"eval {run}"))
        self.assertNotIn("also chose", output)
        if recipe is PRIOR:  # so small a VQ-VAE may give all noise the same codes, and so the same loss
            self.assertIn("2 test clips", output)
        else:
            self.assertNotEqual(self.scores(recipe, str(run))["loss"], self.scores(recipe, str(reference))["loss"])

    @for_each(*ON_FILES)
    def test_each_file_is_found_once_and_no_output_is_data(self, recipe):
        data = self.new_data(recipe, "a b c .hidden/d .e")
        (data / "again").symlink_to(".")
        first = next(data.glob("b.*"))
        first.with_stem("0").symlink_to(first)
        (data / "elsewhere").symlink_to(self.new_data(recipe, "f"))
        self.succeed(self.other_command(recipe, f"sample {self.first_run(recipe)} --out {data}/shown"))
        named = data / ("named.npy" if recipe in ON_VIDEO else "named.bvh")
        self.succeed(self.other_command(recipe, f"sample {self.first_run(recipe)} --out {named}"))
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
        self.succeed(self.other_command(VQVAE, f"export {vqvae} --out {vqvae}.pth"))
        for source in (vqvae, f"{vqvae}.pth"):
            self.assertEqual(split_of(self.train_on(PRIOR, data, f"--vqvae_ckpt {source}"))["test"], {"b"})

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
        as_format_1(run)
        data = data.rename(data.with_name("moved"))
        self.succeed(self.on(recipe, run, data, "--resume --steps 2"))
        by_hash = {"train/l"}
        self.assertEqual(split_of(run)["test"], {EGOALLO: {"train/a"}, GENMO: {"train/c"}}.get(recipe, by_hash))
        self.assertIn("val/d", split_of(run)["train"])

    def test_format_1_counted_the_files_of_its_own_listing(self):
        data = self.new_data(GENMO, ".a b c d")
        (data / "0").symlink_to(self.new_data(GENMO, "e f"))
        as_format_1(run := self.train_on(GENMO, data))
        self.succeed(self.other_command(GENMO, f"sample {run} --frames 9 --out {data}/a.bvh"))
        self.succeed(self.on(GENMO, run, data, "--resume --steps 2"))
        self.assertEqual((split_of(run)["test"], split_of(run)["train"]), ({"b"}, {"c", "d"}))

    def test_format_1_could_score_what_it_trained_on(self):
        data = self.new_data(EGOALLO)
        as_format_1(run := self.train_on(EGOALLO, data, "data.test_splits=BVH"))
        for steps in (2, 3):
            self.assertIn("also holds out", self.succeed(self.on(EGOALLO, run, data, f"--resume --steps {steps}")))
            self.assertEqual(split_of(run), {"train": set("abe"), "test": set("abe")})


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

    def test_losses_compare_only_with_the_same_frozen_network(self):
        data = self.new_data(PRIOR)
        run = self.with_an_unbeatable_best(self.train_on(PRIOR, data))
        self.succeed(self.on(PRIOR, run, data, "--resume --steps 2 accept.weights=true"))
        self.assertEqual(best_of(run), 1)
        other = f"vqvae.checkpoint={self.train_on(VQVAE, data)}"
        self.succeed(self.on(PRIOR, run, data, f"--resume --steps 3 accept.weights=true {other}"))
        self.assertEqual(best_of(run), 3)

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
