"""On a GPU, every trainer's step becomes one graph, which changes no bit and needs nothing of the host."""

import json
import re
import unittest
import zlib
from pathlib import Path

from recipes import BUILD, CHOSEN, DCAE, EGOALLO, PRIOR, VPP, VQVAE, TrainerTest, checkpoints, edit_state

ON_GPU = "machine.device=cuda --precision bf16 eval.max_batches=1 "


class Simulated(TrainerTest):
    def simulate(self, command, **environment):
        """The simulator's report. The memory pool stays on, since it is what keeps a step from allocating."""
        report = self.new_run().with_name("report.json")
        simulator = {"LD_PRELOAD": str(BUILD / "lib/libkinema_sim.so"), "KINEMA_SIM_REPORT": str(report)}
        self.succeed(command, **simulator, **environment)
        return json.loads(report.read_text())

    def train_on_gpu(self, recipe, more, **environment):
        run = self.new_run()
        return run, self.simulate(self.command(recipe, run, ON_GPU + more), **environment)


class Steps(Simulated):
    def test_five_replayed_steps_equal_eager_ones_and_neither_allocate_nor_wait(self):
        # Caches of latents and codes are on the disk, so a step waits for each sample that it sees for the first time.
        steady = {DCAE: "loss.disc_start_iter=0", VPP: "data.cache_latents=false", PRIOR: "vqvae.cache_codes=false"}
        for recipe in CHOSEN:
            with self.subTest(recipe.name):
                quiet = f"eval.every=0 train.log_every=100 train.batch_size=2 {steady.get(recipe, '')}"
                replayed, report = self.train_on_gpu(recipe, f"{quiet} --steps 7")  # two come before the graph
                eager, plain = self.train_on_gpu(recipe, f"{quiet} --steps 7 machine.graphs=false")
                self.assertEqual((report["graph_launches"], plain["graph_launches"]), (5, 0))
                self.assert_identical(replayed, eager)
                _, shorter = self.train_on_gpu(recipe, f"{quiet} --steps 4")
                for count in ("allocations", "synchronisations"):
                    self.assertEqual(report[count], shorter[count], count)


class Changes(Simulated):
    def test_validating_the_average_swaps_the_weights_behind_the_graph(self):
        more = "--steps 6 ema.decay=0.5 eval.every=4 train.batch_size=2"
        replayed, report = self.train_on_gpu(VQVAE, more)
        self.assertEqual(report["graph_launches"], 4)
        self.assert_identical(replayed, self.train_on_gpu(VQVAE, more + " machine.graphs=false")[0])

    def test_each_phase_has_its_graph(self):
        replayed, report = self.train_on_gpu(DCAE, "--steps 8 train.batch_size=2", KINEMA_ALLOCATOR="direct")
        eager, _ = self.train_on_gpu(DCAE, "--steps 8 train.batch_size=2 machine.graphs=false")
        self.assertEqual(report["graph_launches"], 4)
        self.assert_identical(replayed, eager)

    def test_accumulation_and_loss_scaling_are_inside(self):
        more = "--steps 5 train.accumulate=2 --precision fp16"
        replayed, report = self.train_on_gpu(VQVAE, more)
        self.assertEqual(report["graph_launches"], 3)
        self.assert_identical(replayed, self.train_on_gpu(VQVAE, more + " machine.graphs=false")[0])

    @unittest.skipUnless((BUILD / "lib/libkinema_sim_driver.so").exists(), "this build has no cuDNN")
    def test_tuned_routes_are_inside_and_resume_with_the_same_bits(self):
        cache, resumed = self.new_run(), self.new_run()
        more = "machine.fast=true --precision tf32 train.batch_size=2 schedule.total_steps=4 eval.every=2 --resume "
        unbroken, tuning = self.train_on_gpu(VQVAE, more + "--steps 4", XDG_CACHE_HOME=str(cache))
        self.assertEqual(tuning["graph_launches"], 2)
        for steps in (2, 4):
            command = self.command(VQVAE, resumed, f"{ON_GPU}{more} --steps {steps}")
            self.assertGreater(self.simulate(command, XDG_CACHE_HOME=str(cache))["cudnn_executions"], 0)
            # The next machine has timed them otherwise.
            (timed,) = cache.glob("kinema/routes/*.txt")
            timed.write_text(re.sub(r"(?m)^\d+ ", "0 ", timed.read_text()))
        self.assert_identical(resumed, unbroken)

    def test_a_resumed_run_says_what_it_cannot_restore(self):
        run, simulator = self.new_run(), {"LD_PRELOAD": str(BUILD / "lib/libkinema_sim.so")}

        def resume(steps, **environment):
            command = self.command(VQVAE, run, f"{ON_GPU} eval.every=0 --resume --steps {steps}")
            return self.succeed(command, **simulator, **environment)

        self.assertNotIn("last bits", resume(1) + resume(2))
        self.assertRegex(
            resume(3, KINEMA_NVRTC_LIBRARY="absent.so"), r"NVRTC was \d+\.\S+ and is now absent; the last bits"
        )
        self.assertIn("NVRTC was absent and is now off", resume(4, KINEMA_CUDA_JIT="off"))


class Sampling(Simulated):
    def test_the_sampler_replays_its_decoding_step(self):
        larger = "--steps 1 data.resolution=32"  # for more than two runs of tokens
        prior, videos, launches = self.train(PRIOR, f"{larger} --vqvae_ckpt {self.train(VQVAE, larger)}"), [], []
        for graphs in ("true", "false"):
            out = self.new_run().with_name("samples.gif")
            words = f"sample {prior} --device cuda --out {out} machine.graphs={graphs}"
            launches.append(self.simulate([str(BUILD / "bin/kinema-videogpt"), *words.split()])["graph_launches"])
            videos.append(out.read_bytes())
        self.assertGreater(launches[0], launches[1])
        self.assertEqual(*videos)

    def test_a_gpu_samples_in_the_precision_of_the_run(self):
        prior = self.train(PRIOR, "--steps 1 --precision bf16 model.out_features=64 model.n_layer=1")
        for more, in_16_bits in (("", True), ("--precision fp32", False)):
            words = f"sample {prior} --device cuda --out {self.new_run().with_name('samples.gif')} {more}"
            report = self.simulate([str(BUILD / "bin/kinema-videogpt"), *words.split()])
            self.assertEqual("skinny_gemm" in json.dumps(report["kernels"]), in_16_bits)

    def test_a_plan_is_one_launch_and_one_wait(self):
        def counts(plans):
            words = f"bench configs/vpp/tiny.toml --sampler --device cuda --precision bf16 --batch 1 --steps {plans}"
            return self.simulate([str(BUILD / "bin/kinema-vpp"), *words.split()])

        fewer, more = counts(2), counts(3)
        self.assertEqual(more["graph_launches"] - fewer["graph_launches"], 1)
        self.assertEqual(more["synchronisations"] - fewer["synchronisations"], 1 + 2)  # and the clock's two


class Precisions(Simulated):
    def trained_in(self, run, more):
        command = self.command(VQVAE, run, f"eval.every=0 train.batch_size=2 --resume {more}")
        output = self.succeed(command, LD_PRELOAD=str(BUILD / "lib/libkinema_sim.so"))
        self.assertNotIn("train.precision was", output)
        return re.search(r"parameters\) in (\w+) on", output)[1]

    def test_a_new_run_follows_its_device_and_then_keeps_its_precision(self):
        for choice, on_gpu in (("", "bf16"), ("--precision pytorch", "tf32_conv")):
            for first, then, want in (("cuda", "cpu", on_gpu), ("cpu", "cuda", "fp32")):
                run = self.new_run()
                self.assertEqual(self.trained_in(run, f"--steps 1 machine.device={first} {choice}"), want)
                self.assertEqual(self.trained_in(run, f"--steps 2 machine.device={then} --precision pytorch"), want)

    def test_fp8_steps_replay_and_resume_with_the_same_bits(self):
        more = "model.d_latent=16 model.d_feedforward=32 eval.every=0 --precision fp8_all --resume "
        unbroken, report = self.train_on_gpu(EGOALLO, more + "--steps 4", KINEMA_SIM_GPU="h100")
        self.assertEqual(report["graph_launches"], 2)
        self.assertIn("fp8_convert_kernel", json.dumps(report["kernels"]))
        resumed = self.new_run()
        for steps in (2, 4):
            self.simulate(self.command(EGOALLO, resumed, f"{ON_GPU}{more}--steps {steps}"), KINEMA_SIM_GPU="h100")
        self.assert_identical(resumed, unbroken)

    def test_a_step_after_a_validation_of_the_average_resumes_with_the_same_bits(self):
        more = "--precision bf16 ema.decay=0.9 eval.every=1 eval.max_batches=1 machine.graphs=false --resume "
        unbroken, _ = self.train_on_gpu(EGOALLO, more + "--steps 2")
        resumed = self.new_run()
        for steps in (1, 2):
            self.simulate(self.command(EGOALLO, resumed, f"{ON_GPU}{more}--steps {steps}"))
        self.assert_identical(resumed, unbroken)

    def test_fp8_is_refused_by_an_older_gpu(self):
        command = self.command(VQVAE, self.new_run(), "machine.device=cuda --precision fp8")
        result = self.attempt(command, LD_PRELOAD=str(BUILD / "lib/libkinema_sim.so"), KINEMA_SIM_GPU="a100")
        self.assertEqual(result.returncode, 2, result.stdout)
        self.assertIn("compute capability 8.0, and FP8 needs 8.9", result.stdout)

    def test_the_authors_files_and_command_lines_take_pytorchs(self):
        for recipe, words in (
            (VQVAE, "configs/vqvae/published.toml"),
            (VQVAE, "--cfg vae_res64_ds222"),
            (PRIOR, "configs/videogpt/published.toml"),
            (PRIOR, "--cfg gpt_small"),
            (EGOALLO, "configs/egoallo/published.toml"),
        ):
            keys = self.succeed(self.other_command(recipe, f"describe {words} --keys"))
            self.assertIn('precision = "pytorch"', keys)

    def test_the_priors_encoder_is_tf32_unless_the_run_is_older_than_that(self):
        def kernels(run, more):
            command = self.command(PRIOR, run, f"{ON_GPU} eval.every=0 vqvae.cache_codes=false --resume {more}")
            return any("TensorCoresIf" in name for name in self.simulate(command)["kernels"])

        run = self.new_run()
        self.assertTrue(kernels(run, "--steps 1"))
        self.assertTrue(kernels(run, "--steps 2"))
        config = checkpoints(run)[-1] / "config.toml"
        before = f"{zlib.crc32(config.read_bytes()):08x}"
        config.write_text(re.sub(r"(?m)^tf32 = .*\n", "", config.read_text()))
        edit_state(config.parent, lambda state: state.replace(before, f"{zlib.crc32(config.read_bytes()):08x}"))
        self.assertFalse(kernels(run, "--steps 3"))
        self.assertFalse(kernels(run, "--steps 4"))


class Profile(TrainerTest):
    def test_a_run_writes_a_table_and_a_trace_and_learns_the_same(self):
        run = self.new_run()
        output = self.succeed(self.command(VQVAE, run, "--steps 10 --profile"))
        self.assertRegex(output, r"\nconv_filter_gradient +\d+ .*%")
        events = json.loads((run / "trace.json").read_text())["traceEvents"]
        stages = [event["name"] for event in events if event["cat"] == "range"]
        self.assertEqual(stages, ["forward", "backward", "update"] * 5)
        self.assert_identical(run, self.train(VQVAE, "--steps 10"))

    def test_describe_estimates_each_call_and_their_sum(self):
        output = self.succeed(
            [str(BUILD / "bin/kinema-vqvae"), "describe", "configs/vqvae/published.toml", "--profile"]
        )
        by_shape = re.findall(r"^ +(\d+\.\d+) +\d+ +\d+\.\d +\d+ +\d+  (\w.*)$", output, re.MULTILINE)
        self.assertTrue(any(re.match(r"conv_forward \w+\[32x8x32x32x128\]", call) for _, call in by_shape))
        (total,) = re.findall(r"by estimate, not a timing: (\S+) ms", output)
        self.assertAlmostEqual(sum(float(ms) for ms, _ in by_shape) / float(total), 1, delta=0.005)


class GpuProfile(TrainerTest):
    def test_bench_gives_each_shape_its_kernels(self):
        folder = self.new_run().parent
        bench = [
            "env",
            "-C",
            str(folder),
            str(BUILD / "bin/kinema-vqvae"),
            "bench",
            str(Path("configs/vqvae/tiny.toml").resolve()),
            "--device",
            "cuda",
            "--steps",
            "0",
            "--profile",
        ]
        simulator = {
            "LD_PRELOAD": str(BUILD / "lib/libkinema_sim.so"),
            "KINEMA_SIM_SKIP": "all",
            "KINEMA_SIM_ENDS_ONLY": "1",
            "KINEMA_CUDA_CUDNN": "off",
        }
        self.assertRegex(
            self.succeed(bench, **simulator), r"  batch_norm_sums f32\[.*\| batch_norm_sums_kernel 1\.0 \| write_totals"
        )
        events = json.loads((folder / "kinema-vqvae-trace.json").read_text())["traceEvents"]
        (update,) = (event for event in events if event["name"] == "adam_update")
        self.assertEqual([kernel["us"] for kernel in update["args"]["kernels"]], [1])

        output = self.succeed(bench, KINEMA_CUPTI_LIBRARY="absent.so", **simulator)
        self.assertIn("CUPTI is not usable", output)
        self.assertRegex(output, r"  batch_norm_sums f32[^|]*?\n")


if __name__ == "__main__":
    unittest.main()
