"""python3 -m compare.compare_test PROGRAMS, from bench/. It needs no PyTorch."""

import contextlib
import io
import json
import sys
import tempfile
import threading
import unittest
from functools import partial
from pathlib import Path

from .__main__ import main
from .parts import find_data
from .report import GIB, bend, markdown
from .results import Failure, Results, output_of
from .side_by_side import run_within

PROGRAMS = sys.argv.pop(1)


def step(seconds, resident, **more):
    sizes = {"peak_resident_bytes": resident * GIB, "state_bytes": GIB}
    return {"seconds_per_step": seconds, "seconds_to_first_step_end": seconds + 2, **sizes, **more}


def report_of(eager, compiled):
    ours = step(2, 2, batch_size=1, flops_per_step=140e9, gemm_flops_per_second=100e9)
    sides = {"kinema": ours, "eager": eager, "compiled": compiled}
    return markdown(Results({}, {f"step/dcae/bf16/{side}": figures for side, figures in sides.items()}))


class Report(unittest.TestCase):
    def test_the_faster_and_the_leaner_peer_count(self):
        text = report_of(step(5, 3), step(3.2, 9))
        self.assertIn("| 2 | 5 | 3.2 | 1.60× bar | 1.50×, 2.00× | 70% bar | 65%, 80% | 44% |", text)
        self.assertIn("| 2.00 | 3.00 | 1.00 | 2.00 | 0.50× bar | 2.0 s bar |", text)

    def test_the_bar_is_lower_only_against_a_peer_near_the_gemm_rate(self):
        self.assertIn("1.25× bar | 1.20×, 2.00×", report_of(step(2.5, 3), {}))
        self.assertIn("1.30× **missed** | 1.50×, 2.00×", report_of(step(2.6, 3), {}))

    def test_a_slow_reading_of_the_gemm_rate_raises_no_share(self):
        rates = {"dcae": 50e9, "vpp": 100e9}
        steps = {model: step(2, 2, flops_per_step=140e9, gemm_flops_per_second=rate) for model, rate in rates.items()}
        text = markdown(Results({}, {f"step/{model}/bf16/kinema": figures for model, figures in steps.items()}))
        self.assertEqual(text.count("| 70% bar |"), 2)

    def test_misses_are_counted(self):
        self.assertIn("miss their bar: 0\n", report_of(step(2.5, 3), {}))
        self.assertIn("miss their bar: 1\n", report_of(step(2.6, 3), {}))

    def test_a_side_that_failed_gives_no_ratio(self):
        text = report_of({"failure": "out of memory"}, {"failure": "failed: no compiler"})
        self.assertIn("| 2 | out of memory | failed | – |", text)
        self.assertIn("| step/dcae/bf16/compiled | failed: no compiler |", text)

    def test_a_gpu_has_fast_beside_the_default_and_the_peers_ceiling(self):
        ours, peer = {"batch_size": 16, "flops_per_step": 4e12}, {"gemm_flops_per_second": 500e12}
        sides = {"kinema": (0.02, ours), "fast": (0.016, ours), "eager": (0.04, peer), "compiled": (0.0224, peer)}
        steps = {f"step/dcae/bf16/{side}": step(time, 2, on_gpu=True, **more) for side, (time, more) in sides.items()}
        row = "| 16 | 20 | 16 | 40 | 22.4 | 1.12× **missed** | 1.40× holds | 40%, 50%, 36% | 500 |"
        self.assertIn(row, markdown(Results({}, steps)))

    def test_a_slow_fill_of_the_cache_misses_its_bar(self):
        cache = {"clips_per_cpu_second": 1200, "fill_seconds": 4, "ffmpeg_seconds": 3}
        text = markdown(Results({}, {"videos/cache": cache}))
        self.assertIn("| 1200 holds | 1000 |", text)
        self.assertIn("| 0.75× **missed** | 0.80× |", text)

    def test_only_growth_that_is_faster_than_linear_bends(self):
        self.assertAlmostEqual(bend({n: 5 + 2 * n for n in (1, 4, 10)}), 0)
        self.assertAlmostEqual(bend({n: n * n for n in (1, 4, 10)}), 1 - 16 / 34)

    def test_curves_are_judged_by_their_largest_gap(self):
        curves = {"curves/vpp/fp32": {"losses": [2, 1, 1]}, "curves/vpp/bf16": {"losses": [2, 0.97, 1]}}
        self.assertIn("3.0% **missed**", markdown(Results({}, curves)))


class Driver(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def bench(self, *arguments):
        common = ["--size", "tiny", "--sides", "kinema", "--parts", "steps", "--precisions", "fp32", "--threads", "1"]
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            return main([*common, "--out", str(self.folder), "--programs", PROGRAMS, *arguments])

    def test_failures_are_named(self):
        for script, limit, reason in (
            ("sleep 60", 0.1, "over the time limit"),
            ("kill -KILL $$", 60, "lack of memory"),
            ("echo CUDA out of memory >&2; exit 1", 60, "^out of memory"),
            ("echo first >&2; echo last >&2; exit 2", 60, "failed: last"),
        ):
            with self.assertRaisesRegex(Failure, reason):
                output_of(["sh", "-c", script], limit, self.folder / "log.txt")

    def test_runs_add_to_their_results_unless_the_setting_differs(self):
        self.assertEqual(self.bench("--models", "vqvae"), 0)
        self.assertEqual(self.bench("--models", "dcae", "--programs", str(self.folder)), 1)
        self.assertEqual(self.bench("--models", "vqvae", "--threads", "2"), 2)
        kept = json.loads((self.folder / "results.json").read_text())["measurements"]
        self.assertGreater(kept["step/vqvae/fp32/kinema"]["seconds_per_step"], 0)
        self.assertIn("cannot start", kept["step/dcae/fp32/kinema"]["failure"])
        self.assertRegex((self.folder / "report.md").read_text(), r"\| vqvae \| fp32 \| 1 \| \d")

    def test_samplers_are_timed_at_two_batches(self):
        self.assertEqual(self.bench("--models", "vqvae", "--parts", "sampling"), 0)
        results = Results.load(self.folder / "results.json")
        for batch in (1, 4):
            self.assertEqual(results.figures("sampling/vqvae/fp32", batch, "kinema")["batch_size"], batch)
            self.assertRegex(markdown(results), rf"\| vqvae \| fp32 \| {batch} \| \d")

    def test_results_of_version_1_keep_their_samplers(self):
        sides = {"kinema": {"seconds_per_step": 2, "batch_size": 32.0, "tokens": 100}, "eager": {"seconds_per_step": 1}}
        old = {f"sampling/egoallo/bf16/{side}": figures for side, figures in sides.items()} | {"cases/vpp": {}}
        path = self.folder / "results.json"
        path.write_text(json.dumps({"version": 1, "setting": {}, "measurements": old}))
        Results.load(path).save(path)
        self.assertIn("cases/vpp", Results.load(path).measurements)
        row = "| egoallo | bf16 | 32 | 2 | 1 | – | 50 | 100 | 0.50× **missed** | 1.00× |"
        self.assertIn(row, markdown(Results.load(path)))

    def test_the_fastest_round_counts_and_a_failure_ends_the_rounds(self):
        program, times = self.folder / "kinema-vqvae", self.folder / "times"
        script = f"""read t < {times}; sed -i 1d {times}; echo '{{"seconds_per_step":' $t }}; [ $t != 0 ]"""
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)

        def rounds(*seconds):
            times.write_text("".join(f"{each}\n" for each in seconds))
            self.bench("--models", "vqvae", "--rounds", "3", "--programs", str(self.folder))
            return Results.load(self.folder / "results.json").measurements["step/vqvae/fp32/kinema"]

        self.assertEqual(rounds(3, 2, 4), {"seconds_per_step": 2, "rounds": [3, 2, 4]})
        self.assertEqual(rounds(3, 0, 4), {"failure": "failed: exit status 1"})

    def test_jobs_run_together_only_where_they_fit(self):
        running, seen, both = set(), {}, threading.Barrier(2, timeout=60)

        def job(size):
            running.add(size)
            if size in (60, 15):
                both.wait()
            seen[size] = sum(running)
            running.remove(size)

        run_within(79, [(size, partial(job, size)) for size in (15, 59, 60, 100)])
        self.assertEqual(seen.pop(100), 100)
        self.assertEqual(set(seen), {15, 59, 60})
        self.assertLessEqual(max(seen.values()), 79)

    def test_each_model_finds_its_kind_of_data(self):
        for name in ("clips/a/1.mp4", "clips/b/2.avi", "motion/1.bvh"):
            (self.folder / name).parent.mkdir(parents=True)
            (self.folder / name).touch()
        found = [find_data([self.folder], model) for model in ("vqvae", "egoallo", "vpp")]
        self.assertEqual(found, [self.folder / "clips", self.folder / "motion", None])


if __name__ == "__main__":
    unittest.main()
