"""No command replaces an input, a file that it was not told to write, or anything in a checkpoint."""

import os
import shutil
import signal
import subprocess
import time
import unittest
from pathlib import Path

from recipes import (
    BUILD,
    DCAE,
    EGOALLO,
    GENMO,
    PRIOR,
    RECIPES,
    TIME_LIMIT,
    VQVAE,
    TrainerTest,
    checkpoints,
    contents,
    for_each,
)

KINEMA = str(BUILD / "bin/kinema")
QUICK = "--steps 1 eval.every=0"


class Guarded(TrainerTest):
    def refuse_harmlessly(self, command, message, folder):
        before = contents(folder)
        self.refuse(command, message)
        self.assertEqual(contents(folder), before)

    def new_folder(self):
        return self.new_run().parent


class Inputs(Guarded):
    def assert_spared(self, command_for, file):
        """Under its own name, a relative one, and through each kind of link."""
        links = self.new_folder()
        (links / "folder").symlink_to(file.parent)
        (links / f"soft{file.suffix}").symlink_to(file)
        os.link(file, links / f"hard{file.suffix}")
        for out in (file, os.path.relpath(file), links / "folder" / file.name, *links.glob("*.*")):
            self.refuse_harmlessly(command_for(out), "is an input of this command", file.parent)

    @for_each()
    def test_export(self, recipe):
        file = self.new_folder() / "weights.safetensors"
        self.succeed(self.other_command(recipe, f"export {self.first_run(recipe)} --out {file}"))
        self.assert_spared(lambda out: self.other_command(recipe, f"export {file} --out {out}"), file)
        self.assert_spared(lambda out: [KINEMA, "convert", str(file), str(out)], file)

    @for_each(VQVAE, DCAE, EGOALLO, GENMO)
    def test_sample(self, recipe):
        data = self.new_data(recipe)
        words = f"sample {self.first_run(recipe)} --data {data}"
        self.assert_spared(lambda out: self.other_command(recipe, f"{words} --out {out}"), max(data.iterdir()))

    def test_a_sample_that_is_followed_again(self):
        run = self.train(EGOALLO, QUICK)
        self.succeed(self.other_command(EGOALLO, f"sample {run} --traj-length 9"))
        again = self.other_command(EGOALLO, f"sample {run} --head {run}/samples/samples.npz")
        self.refuse_harmlessly(again, "is an input", run)

    def test_the_other_commands(self):
        run, video = self.first_run(DCAE), self.new_data(DCAE, "a") / "a.npy"
        self.assert_spared(lambda out: self.other_command(DCAE, f"encode {run} --data {video} --out {out}"), video)
        latents = video.with_name("latents.npy")
        self.succeed(self.other_command(DCAE, f"encode {run} --data {video} --out {latents}"))
        self.assert_spared(
            lambda out: self.other_command(DCAE, f"decode {run} --latents {latents} --out {out}"), latents
        )

        motion = self.new_data(GENMO, "a")
        self.refuse_harmlessly(self.other_command(EGOALLO, f"prepare {motion} --out {motion}/a.bvh"), ".hdf5", motion)
        self.succeed(self.other_command(GENMO, f"prepare {motion} --out {motion}"))
        self.refuse_harmlessly(self.other_command(GENMO, f"prepare {motion}/own --out {motion}"), "is an input", motion)

        case = self.new_folder() / "case.toml"
        for suffix in (".toml", ".safetensors"):
            shutil.copy(f"tests/cases/videogpt/vqvae_forward{suffix}", case.with_suffix(suffix))
        given = case.with_suffix(".safetensors")
        self.assert_spared(lambda out: self.other_command(VQVAE, f"replay {case} --out {out}"), given)

    @for_each()
    def test_train_keeps_a_configuration_in_its_folder(self, recipe):
        run = self.new_folder()
        config = Path(shutil.copy(f"configs/{recipe.name}/tiny.toml", run / "config.toml"))
        text = config.read_text()
        command = self.command(recipe, run, QUICK)
        self.succeed([*command[:2], str(config), *command[3:]])
        self.succeed(self.command(recipe, run, QUICK + " --resume --steps 2"))
        self.assertEqual(config.read_text(), text)

    def test_train_renews_its_own_configuration(self):
        run = self.train(VQVAE, QUICK)
        self.succeed(self.command(VQVAE, run, QUICK + " --resume --steps 2"))
        self.assertEqual((run / "config.toml").read_text(), (run / "checkpoints/step-2/config.toml").read_text())


class OthersFiles(Guarded):
    def assert_replaces_only_its_own(self, command_for, named=None):
        """Each file but the named one is refused if it is a user's, and written again if it is Kinema's."""
        first = self.new_folder()
        self.succeed(command_for(first))
        self.succeed(command_for(first))
        written = [path.relative_to(first) for path in contents(first) if path.name not in (named, ".kinema-outputs")]
        self.assertTrue(written)
        for name in written:
            mine = self.new_folder() / name
            mine.parent.mkdir(parents=True, exist_ok=True)
            mine.write_text("mine")
            result = self.attempt(command_for(mine.parents[len(name.parts) - 1]))
            self.assertEqual((result.returncode, mine.read_text()), (2, "mine"), f"{name}: {result.stdout}")

    @for_each()
    def test_sample_into_a_folder(self, recipe):
        fewer = {
            EGOALLO: "--traj-length 9 --num-samples 2 sample.video_size=16",
            GENMO: "--frames 9 sample.video_size=16",
        }
        words = f"sample {self.first_run(recipe)} {fewer.get(recipe, 'sample.count=1')}"
        self.assert_replaces_only_its_own(lambda out: self.other_command(recipe, f"{words} --out {out}"))

    def test_a_changed_result_replaces_the_earlier_one_but_not_an_edited_one(self):
        out = self.new_folder()
        words = f"sample {self.first_run(PRIOR)} sample.count=1 --out {out} --seed "
        results = {
            (self.succeed(self.other_command(PRIOR, words + seed)), (out / "samples.npy").read_bytes()) for seed in "12"
        }
        self.assertEqual(len(results), 2)
        (out / "samples.npy").write_bytes((out / "samples.npy").read_bytes()[::-1])
        self.refuse_harmlessly(self.other_command(PRIOR, words + "3"), "does not know as its own", out)

    def test_a_runs_samples_are_like_any_other_folder(self):
        run = self.train(VQVAE, QUICK)
        for seed in "12":
            self.succeed(command := self.other_command(VQVAE, f"sample {run} --seed {seed}"))
        (run / "samples/samples.png").write_text("mine")
        self.refuse_harmlessly(command, "does not know as its own", run)

    def test_what_is_written_beside_a_named_file(self):
        motion = self.new_data(EGOALLO, "a")
        for recipe, words, named in (
            (DCAE, f"export {self.first_run(DCAE)}", "x.pth"),
            (DCAE, f"export {self.first_run(DCAE)}", "x.safetensors"),
            (PRIOR, f"export {self.first_run(PRIOR)}", "x.pt"),
            (EGOALLO, f"prepare {motion}", "x.hdf5"),
        ):
            command = self.other_command(recipe, words)
            self.assert_replaces_only_its_own(lambda out, c=command, n=named: [*c, "--out", str(out / n)], named)

    def test_the_other_commands_that_fill_a_folder(self):
        latents = self.new_run()
        encode = f"encode {self.first_run(DCAE)} --data {self.new_data(DCAE, 'a deep/b')}"
        self.succeed(self.other_command(DCAE, f"{encode} --out {latents}"))
        for recipe, words in (
            (DCAE, encode),
            (DCAE, f"decode {self.first_run(DCAE)} --latents {latents}"),
            (DCAE, f"export {self.first_run(DCAE)}"),
            (EGOALLO, f"export {self.first_run(EGOALLO)}"),
            (GENMO, f"prepare {self.new_data(GENMO, 'a')}"),
        ):
            command = self.other_command(recipe, words)
            self.assert_replaces_only_its_own(lambda out, c=command: [*c, "--out", str(out)])

    @for_each()
    def test_train(self, recipe):
        run = self.new_folder()
        (run / "metrics.jsonl").write_text('{"step": 5}\n')
        self.refuse_harmlessly(self.command(recipe, run, QUICK), "would write over", run)

    @for_each(VQVAE, DCAE)
    def test_generated_data_is_not_mixed_with_a_users(self, recipe):
        run = self.new_data(recipe).parent
        self.refuse_harmlessly(self.command(recipe, run, QUICK + " data.path="), "is there already", run)

    @for_each()
    def test_no_name_belies_its_format(self, recipe):
        folder = self.new_folder()
        for command in ("export", "sample"):
            words = f"{command} {self.first_run(recipe)} --out {folder}/x.onnx"
            self.refuse(self.other_command(recipe, words), "a name that ends in")
        self.assertEqual(list(folder.iterdir()), [])
        os.mkfifo(folder / "pipe.safetensors")
        words = f"export {self.first_run(recipe)} --out {folder}/pipe.safetensors"
        self.refuse(self.other_command(recipe, words), "a device or a pipe")


class Checkpoints(Guarded):
    @for_each()
    def test_nothing_is_written_into_one(self, recipe):
        run, source = self.train(recipe, QUICK), self.first_run(recipe)
        link = self.new_folder() / "link"
        link.symlink_to(run / "checkpoints/step-1")
        for inside in (run / "checkpoints/step-1", run / "checkpoints/last", link, run / "checkpoints/step-9"):
            for command in (
                self.other_command(recipe, f"export {source} --out {inside}/model.safetensors"),
                self.other_command(recipe, f"sample {source} --out {inside}"),
                self.command(recipe, inside, "--resume --steps 2"),
                [KINEMA, "convert", str(source), f"{inside}/optimizer.safetensors"],
            ):
                self.refuse_harmlessly(command, "is a checkpoint", run)
        self.refuse_harmlessly(self.command(recipe, run / "checkpoints", "--resume --steps 2"), "folder above", run)

    @for_each(DCAE, EGOALLO)
    def test_nor_into_one_of_the_authors(self, recipe):
        theirs = self.new_folder()
        self.succeed(self.other_command(recipe, f"export {self.first_run(recipe)} --out {theirs}"))
        other = self.train(recipe, QUICK + " --seed 7")
        weights = next(theirs.glob("*/model.safetensors"))
        self.refuse_harmlessly(self.other_command(recipe, f"export {other} --out {theirs}"), "already there", theirs)
        self.refuse_harmlessly([KINEMA, "convert", str(other), str(weights)], "part of a checkpoint", theirs)

    @for_each()
    def test_the_links_of_a_plain_copy_are_renewed(self, recipe):
        run = shutil.copytree(self.first_run(recipe), self.new_run())
        (run / "checkpoints/best/notes.txt").write_text("mine")
        self.succeed(self.command(recipe, run, f"--resume --steps {31 if recipe is VQVAE else 2}"))
        self.assertEqual((run / "checkpoints/last").resolve(), checkpoints(run)[-1].resolve())
        self.assertTrue((run / "checkpoints/best").is_symlink())
        self.assertEqual([path.name for path in run.glob("checkpoints/copied-*")], ["copied-best"])

    def test_a_file_in_the_place_of_a_link_is_kept(self):
        run = self.train(VQVAE, QUICK)
        for name in ("best", "last"):
            (run / "checkpoints" / name).unlink(missing_ok=True)
            (run / "checkpoints" / name).write_text(name)
        self.succeed(self.command(VQVAE, run, "--resume --steps 2"))
        self.assertEqual({path.read_text() for path in run.glob("checkpoints/copied-*")}, {"best", "last"})

    @for_each(VQVAE, PRIOR)
    def test_a_refused_start_leaves_the_link(self, recipe):
        name = self.new_run()

        def command(more):
            return [word.replace("--out", "-o") for word in self.command(recipe, name, f"{QUICK} {more}")]

        self.refuse(command("data.path=typo"), "typo")
        self.assertEqual(list(name.parent.iterdir()), [])
        self.succeed(command(""))
        first = name.readlink()
        self.refuse(command("data.path=typo"), "typo")
        self.assertEqual(name.readlink(), first)
        self.succeed(command(""))
        self.assertNotEqual(name.readlink(), first)


class Interruptions(Guarded):
    def test_no_partial_file_stays(self):
        motion = self.new_data(EGOALLO, "a")
        for i in range(400):
            shutil.copy(motion / "a.bvh", motion / f"{i}.bvh")
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL):
            out = self.new_folder()
            command = self.other_command(EGOALLO, f"prepare {motion} --out {out}/x.hdf5")
            with subprocess.Popen(command, stderr=subprocess.DEVNULL, preexec_fn=self.heed_signals) as process:
                while not any(out.iterdir()):
                    self.assertIsNone(process.poll())
                    time.sleep(0.001)
                process.send_signal(number)
                self.assertEqual(process.wait(TIME_LIMIT), -number)
            if number == signal.SIGKILL:  # which the next command that writes there makes good
                self.succeed(self.other_command(VQVAE, f"export {self.first_run(VQVAE)} --out {out}/x.pt"))
                (out / "x.pt").unlink()
            self.assertEqual(list(out.iterdir()), [])

    @staticmethod
    def heed_signals():
        for number in (signal.SIGINT, signal.SIGHUP):  # a shell's background jobs ignore them
            signal.signal(number, signal.SIG_DFL)

    def test_a_result_that_cannot_be_printed_is_an_error(self):
        commands = [[KINEMA, "inspect", str(self.first_run(VQVAE))], [KINEMA, "--version"]]
        for recipe in RECIPES:
            run, config = self.first_run(recipe), self.first_run(recipe) / "config.toml"
            commands.append(self.command(recipe, self.new_run(), QUICK))
            commands += [
                self.other_command(recipe, words)
                for words in (
                    f"eval {run} --json eval.max_batches=1",
                    f"sample {run} --out {self.new_run()}.png",
                    f"export {run} --out {self.new_run()}.safetensors",
                    f"describe {config} --keys",
                    f"doctor {config}",
                )
            ]
        for command in commands:
            with self.subTest(command[:2]), open("/dev/full", "w") as full:
                result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
                self.assertEqual(result.returncode, 2, result.stderr)
                self.assertIn("cannot write to standard output", result.stderr)


if __name__ == "__main__":
    unittest.main()
