"""A run that is killed, signalled, or let down by its disk ends, once resumed, as if nothing had happened."""

import itertools
import os
import random
import shutil
import signal
import subprocess
import time
import unittest

from recipes import BUILD, CHOSEN, EGOALLO, TIME_LIMIT, VPP, VQVAE, TrainerTest, checkpoints, logged

FAULTS = {"LD_PRELOAD": str(BUILD / "tests/libfailing_io.so"), "ASAN_OPTIONS": "verify_asan_link_order=0"}


def kill_once(command, moments, timed):
    """After a random delay, or at a random write. False if the run ended first."""
    fault = {} if timed else FAULTS | {"KINEMA_TEST_FAULT": f"kill:{moments.randrange(1, 900)}"}
    with subprocess.Popen(
        command, env=os.environ | fault, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        try:
            process.wait(moments.uniform(0, 0.3) if timed else TIME_LIMIT)
        except subprocess.TimeoutExpired:
            process.kill()
        assert process.wait() in (0, -signal.SIGKILL), process.stderr.read()
        return process.returncode != 0


class Killed(TrainerTest):
    def test_fifty_kills_change_nothing(self):
        moments = random.Random(0)
        for recipe in CHOSEN:
            with self.subTest(recipe.name):
                more = f"--resume eval.every=14 checkpoint.every=5 {recipe.long_run}"
                unbroken = self.train(recipe, more)
                kills = mid_save = 0
                while kills < 50:
                    run = self.new_run()
                    while kills < 50 and kill_once(self.command(recipe, run, more), moments, timed=kills % 2):
                        kills += 1
                        mid_save += (run / "checkpoints/.writing").exists()
                    self.succeed(self.command(recipe, run, more))
                    self.assert_identical(run, unbroken)
                self.assertGreater(mid_save, 5)


class Fp8(TrainerTest):
    WIDE = "model.d_latent=16 model.d_feedforward=32 --steps 40"

    def test_kills_change_nothing(self):
        more = f"{self.WIDE} --precision fp8_all --resume checkpoint.every=3"
        unbroken, run = self.train(EGOALLO, more), self.new_run()
        self.assertNotEqual(logged(unbroken), logged(self.train(EGOALLO, f"{self.WIDE} --precision bf16")))
        command = self.command(EGOALLO, run, more)
        for _ in range(3):
            killed = self.attempt(command, KINEMA_TEST_FAULT="kill:700", **FAULTS)
            self.assertEqual(killed.returncode, -signal.SIGKILL)
            self.assertTrue(checkpoints(run))
        self.succeed(command)
        self.assert_identical(run, unbroken)

    def test_it_needs_the_compiler(self):
        self.refuse(self.command(EGOALLO, self.new_run(), "--precision fp8 train.compile=false"), "train.compile")


class FailingDisk(TrainerTest):
    def test_each_write_sync_and_rename_may_fail(self):
        for recipe in CHOSEN:
            with self.subTest(recipe.name):
                self.check(recipe)

    def check(self, recipe):
        more = f"--resume --steps 2 checkpoint.every=1 checkpoint.keep=1 eval.every=2 {recipe.fewer_tensors}"
        unbroken = self.train(recipe, more)
        for n in itertools.count(1):
            run = self.new_run()
            result = self.attempt(self.command(recipe, run, more), KINEMA_TEST_FAULT=f"fail:{n}", **FAULTS)
            if "fault injected" not in result.stdout:
                break
            self.assertIn(result.returncode, (0, 2), result.stdout)  # a link that cannot be moved is no error
            if result.returncode == 2:
                self.assertRegex(result.stdout, "disk is full|No space left")
            if "saved" in result.stdout:
                self.assertTrue(checkpoints(run), "the last good checkpoint is gone")
            self.assertNotIn("damaged", self.succeed(self.command(recipe, run, more)))
            self.assert_identical(run, unbroken)
        self.assertGreater(n, 40, "each file of two checkpoints is written, synced and renamed")


class Signalled(TrainerTest):
    def stop(self, command, number, after):
        """Sends the signal once a line with `after` in it has been printed."""
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
            while after not in (line := process.stdout.readline()):
                self.assertTrue(line, "the run ended first")
            time.sleep(0.02)
            process.send_signal(number)
            output = process.communicate(timeout=TIME_LIMIT)[0]
        self.assertEqual(process.returncode, 128 + number, output)
        return int(output.split("stopped after step ")[1].split()[0])

    def test_each_signal_saves_the_current_step(self):
        for recipe, ranks in itertools.product(CHOSEN, (1, 2)):
            with self.subTest(recipe.name, ranks=ranks):
                more = f"--resume --devices {ranks} train.log_every=7 eval.every=0 schedule.shape=constant --steps "
                run = self.new_run()
                for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
                    step = self.stop(self.command(recipe, run, more + "1000000"), number, after="steps/s")
                    self.assertEqual(checkpoints(run)[-1].name, f"step-{step}")
                self.succeed(self.command(recipe, run, f"{more}{step + 10}"))
                self.assert_identical(run, self.train(recipe, f"{more}{step + 10}"))

    def test_a_closed_console_does_not_stop_the_save(self):
        run = self.new_run()
        command = self.command(VQVAE, run, "--steps 1000000 train.log_every=1")
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
            while "steps/s" not in (line := process.stdout.readline()):
                self.assertTrue(line, "the run ended first")
            process.stdout.close()
            process.send_signal(signal.SIGINT)
        self.assertEqual(process.returncode, 128 + signal.SIGINT)
        self.assertTrue(checkpoints(run))

    def test_an_interrupted_validation_is_made_on_resuming(self):
        for ranks in (1, 2):
            # Nearly all of this run's time goes to validation.
            more = f"--resume --devices {ranks} eval.every=1 eval.max_batches=0 data.test_clip_stride=1 --steps "
            run = self.new_run()
            for _ in range(20):
                step = self.stop(self.command(VQVAE, run, more + "1000000"), signal.SIGTERM, after="held out, ")
                if "owes_validation = true" in (checkpoints(run)[-1] / "state.toml").read_text():
                    break
            self.assertEqual(logged(run)[-1]["step"], step - 1)
            self.succeed(self.command(VQVAE, run, f"{more}{step + 1}"))
            self.assert_identical(run, self.train(VQVAE, f"{more}{step + 1}"))


class Slurm(TrainerTest):
    def test_the_script_requeues_only_a_run_that_ran_out_of_time(self):
        for name, text in {"srun": 'echo srun "$@"; exit "$STATUS"', "scontrol": 'echo scontrol "$@"'}.items():
            (self.root / name).write_text(f"#!/bin/sh\n{text}\n")
            (self.root / name).chmod(0o755)
        mocked = {"PATH": f"{self.root}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
        for status, rest in ((0, ""), (2, ""), (128 + signal.SIGUSR1, "scontrol requeue 7\n")):
            result = self.attempt(["bash", "examples/train.sbatch", "a", "b"], STATUS=str(status), **mocked)
            self.assertEqual((result.returncode, result.stdout), (0 if rest else status, "srun a b --resume\n" + rest))


class Damaged(TrainerTest):
    def test_the_checkpoint_before_a_damaged_one_is_used(self):
        more = "--resume checkpoint.every=2 eval.every=2 --steps "
        unbroken = self.train(VQVAE, more + "6")

        def flip(file):
            data = bytearray(file.read_bytes())
            data[len(data) // 2] ^= 1
            file.write_bytes(data)

        for name, damage in [
            ("model.safetensors", flip),
            ("state.toml", flip),
            ("config.toml", os.remove),
            ("state.toml", os.remove),
            ("optimizer.safetensors", lambda file: os.truncate(file, 0)),
        ]:
            run = self.train(VQVAE, more + "4")
            damage(run / "checkpoints/step-4" / name)
            output = self.succeed(self.command(VQVAE, run, more + "6"))
            self.assertRegex(output, f"step-4 is damaged: .*{name}")
            self.assertIn("resuming after step 2", output)
            self.assertTrue((run / "checkpoints/damaged-step-4").is_dir())
            self.assert_identical(run, unbroken)

        for checkpoint in checkpoints(run):
            flip(checkpoint / "model.safetensors")
        result = self.attempt(self.command(VQVAE, run, more + "8"))
        self.assertEqual(result.returncode, 2, "with nothing sound left, it must not start afresh")

    def test_resuming_without_a_folder_takes_only_the_same_commands_run(self):
        home = self.new_run().parent
        for seed in (1, 2, 1):
            command = self.command(VQVAE, "OUT", f"--steps 1 --resume --seed {seed}")
            command = [os.path.abspath(w) if w.endswith(".toml") else w for w in command if w not in ("--out", "OUT")]
            output = subprocess.run(command, cwd=home, check=True, capture_output=True, text=True).stdout
        self.assertIn("version_0/checkpoints/step-1", output)
        self.assertEqual(sorted(path.name for path in home.glob("runs/vqvae/*")), ["version_0", "version_1"])

    def test_a_bad_sample_stops_the_run_only_after_a_save(self):
        for split, ranks in itertools.product(("training", "validation"), (1, 2)):
            data = shutil.copytree(self.first_run(VPP) / "data", self.new_run())
            frame = data / split / "episode_0000040.npz"
            sound = frame.read_bytes()
            more = f"--resume --devices {ranks} data.path={data} --steps 16 eval.max_batches=0"
            frame.write_bytes(sound[:50])
            run = self.new_run()
            result = self.attempt(self.command(VPP, run, more))
            self.assertNotEqual(result.returncode, 0)
            self.assertIn(frame.name, result.stdout)
            self.assertTrue(checkpoints(run), result.stdout)
            frame.write_bytes(sound)
            self.succeed(self.command(VPP, run, more))
            self.assert_identical(run, self.train(VPP, more))

    def test_the_newest_the_best_and_every_mth_are_kept(self):
        run = self.train(VQVAE, "--steps 12 eval.every=1 checkpoint.keep=2 checkpoint.keep_every=5 optimizer.lr=0.3")
        best = min(logged(run), key=lambda row: row["test/recon"])["step"]
        self.assertEqual([path.name for path in checkpoints(run)], [f"step-{n}" for n in sorted({best, 5, 10, 11, 12})])
        self.assertEqual(os.readlink(run / "checkpoints/best"), f"step-{best}")


if __name__ == "__main__":
    unittest.main()
