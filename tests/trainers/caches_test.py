"""What is kept on disk between runs makes them faster, and changes none of their bits."""

import random
import shutil
import struct
import subprocess
import unittest

from recipes import DCAE, ON_VIDEO, PRIOR, TIME_LIMIT, VQVAE, TrainerTest, for_each, logged
from recovery_test import kill_once


def write_y4m(path, frames=70, side=16):
    """Of noise that follows from its name. Unlike a .npy file, it is decoded."""
    noise = random.Random(path.name)
    path.parent.mkdir(parents=True, exist_ok=True)
    pictures = b"".join(b"FRAME\n" + noise.randbytes(side * side * 3 // 2) for _ in range(frames))
    path.write_bytes(f"YUV4MPEG2 W{side} H{side} F30:1 C420\n".encode() + pictures)


def entries(cache):
    return {path: path.stat().st_ino for path in cache.rglob("*.kinema-cache")}


class OnDisk(TrainerTest):
    def setUp(self):
        self.folder = self.new_run().parent
        self.cache, self.data = self.folder / "cache", self.folder / "data"
        for i in range(24):
            write_y4m(self.data / f"{i}.y4m")
        self.on_data = f"data.path={self.data} data.cache_gib=0 machine.cache_dir={self.cache}"

    @for_each(*ON_VIDEO)
    def test_kills_while_it_fills_change_nothing(self, recipe):
        more = f"{self.on_data} data.augment=false --resume --steps 40 eval.every=14 checkpoint.every=5"
        unbroken = self.train(recipe, f"{more} machine.cache_limit_gib=0")
        moments, half_filled = random.Random(0), 0
        while half_filled < 5:
            shutil.rmtree(self.cache, ignore_errors=True)
            run, counts = self.new_run(), []
            while kill_once(self.command(recipe, run, more), moments, timed=moments.randrange(2)):
                counts.append(len(entries(self.cache)))
            self.assert_identical(run, unbroken)
            half_filled += sum(1 < count < len(entries(self.cache)) for count in counts)
        self.assert_identical(self.train(recipe, more), unbroken)
        shutil.rmtree(self.cache)

    @for_each(*ON_VIDEO)
    def test_prepare_leaves_nothing_to_decode(self, recipe):
        cache = f"machine.cache_dir={self.cache / recipe.name}"
        sizes = "data.resolution=8 data.n_frames=4 " + f"vqvae.checkpoint={self.first_run(VQVAE)} model.block=2" * (
            recipe is PRIOR
        )
        output = self.succeed(self.other_command(recipe, f"prepare tiny {self.on_data} {sizes} {cache}"))
        self.assertRegex(output, r"decoded (\d+)/\1 ")
        prepared = entries(self.cache / recipe.name)
        self.assertEqual(len(prepared), 1 + 24 * 2)
        self.train(recipe, f"{self.on_data} --steps 4 {cache}")
        self.assertEqual(entries(self.cache / recipe.name), prepared)

    def test_runs_and_ranks_fill_it_together(self):
        more = f"{self.on_data} --steps 20 --devices 2"
        alone, runs = self.train(VQVAE, f"{more} machine.cache_limit_gib=0"), [self.new_run(), self.new_run()]
        for process in [subprocess.Popen(self.command(VQVAE, run, more), stdout=subprocess.DEVNULL) for run in runs]:
            self.assertEqual(process.wait(TIME_LIMIT), 0)
        for run in runs:
            self.assert_identical(run, alone)

    def test_the_prior_encodes_each_clip_once(self):
        data = self.new_data(PRIOR)
        more = f"data.path={data} data.augment=false --steps 10 machine.cache_dir={self.cache}"
        cached = self.train(PRIOR, more)
        self.assertEqual(len(entries(self.cache)), 2 * 9 + 1)
        kept = entries(self.cache)
        self.assert_identical(self.train(PRIOR, more), cached)
        self.assert_identical(self.train(PRIOR, f"{more} vqvae.cache_codes=false"), cached)
        self.train(PRIOR, f"{more} data.augment=true")
        self.assertEqual(entries(self.cache), kept)

        other = f"{more} --vqvae_ckpt {self.train(VQVAE, '--steps 3')}"
        self.assertEqual(
            logged(self.train(PRIOR, other)), logged(self.train(PRIOR, f"{other} vqvae.cache_codes=false"))
        )

    def test_a_run_that_waits_says_so_once(self):
        for i in range(2):
            write_y4m(self.folder / "large" / f"{i}.y4m", frames=6, side=1024)
        more = f"{self.on_data} data.path={self.folder}/large machine.cache_limit_gib=0 machine.workers=0"
        output = self.succeed(self.command(VQVAE, self.new_run(), f"{more} train.minutes=0.05 --steps 100000"))
        self.assertEqual(output.count("waited for data"), 1)
        self.assertIn("There is no cache on disk", output)


class Videos(TrainerTest):
    @for_each(*ON_VIDEO)
    def test_an_unreadable_one_is_skipped_and_counted(self, recipe):
        data = self.new_data(recipe, " ".join(map(str, range(100))))
        (data / "cut.npy").write_bytes((data / "0.npy").read_bytes()[:200])
        for held_out in ("0", "0,cut"):
            output = self.succeed(
                self.command(recipe, self.new_run(), f"--steps 1 data.path={data} data.held_out={held_out}")
            )
            self.assertEqual(output.count("cut.npy (1 of 101 videos"), 1)
        (data / "empty.npy").touch()
        self.refuse(self.command(recipe, self.new_run(), f"--steps 1 data.path={data}"), "over 1%")

    def test_clips_may_be_wide_and_leave_frames_out(self):
        data = self.new_data(VQVAE)
        more = f"--steps 1 data.path={data} data.width=16 data.frame_interval=3"
        first = self.train(VQVAE, more)
        for run in (
            first,
            self.train(PRIOR, f"--steps 1 data.path={data} --vqvae_ckpt {first}"),
            self.train(DCAE, more),
        ):
            self.assertIn("6 training clips of 4x8x16", (run / "train.log").read_text())
        self.refuse(self.other_command(VQVAE, f"export {first} --out {first}.pth"), "only square clips")

    def test_many_samples_need_no_picture_of_them_all(self):
        run, out = self.first_run(PRIOR), self.new_run()
        self.succeed(self.other_command(PRIOR, f"sample {run} -n 7000 --out {out}"))
        self.assertIn(b"(7000, 4, 8, 8, 3", (out / "samples.npy").read_bytes()[:128])
        (height,) = struct.unpack_from(">I", (out / "samples.png").read_bytes(), 20)
        self.assertLessEqual(height, 64 * 10)
        self.refuse(self.other_command(PRIOR, f"sample {run} -n 70000000 --out {out}.png"), "too large a picture")


if __name__ == "__main__":
    unittest.main()
