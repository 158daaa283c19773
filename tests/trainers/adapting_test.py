"""Adapting a trained model by settings alone, and the commands that go with experiments."""

import math
import struct
import unittest
from xml.etree import ElementTree

from graphs_test import Simulated
from recipes import BUILD, DCAE, EGOALLO, PRIOR, VPP, VQVAE, TrainerTest, checkpoints, for_each, logged, read_tensors

LORA = "adapt.lora=* adapt.lora_rank=2 optimizer.lr=0.01 schedule.warmup_steps=0 "


def weights(run, part="model"):
    return read_tensors(checkpoints(run)[-1] / f"{part}.safetensors")


class Adapting(TrainerTest):
    def start(self, recipe):
        """The flag that starts from the recipe's first run, and the weights that it takes."""
        file = self.root / f"{recipe.name}.safetensors"
        if not file.exists():
            self.succeed(self.other_command(recipe, f"export {self.first_run(recipe)} --out {file}"))
        return f"--init {file} eval.every=0 ", read_tensors(file)

    def changed(self, recipe, more):
        init, before = self.start(recipe)
        after = weights(self.train(recipe, f"{init} --steps 3 schedule.warmup_steps=0 {more}"))
        return {name for name, values in before.items() if after[name] != values}

    def assert_resumes(self, recipe, more):
        unbroken, run = self.train(recipe, f"{more} --steps 6"), self.new_run()
        for steps in (2, 6):
            self.succeed(self.command(recipe, run, f"{more} --steps {steps} --resume"))
        self.assert_identical(run, unbroken)
        return unbroken


class Init(Adapting):
    def test_a_prior_gains_given_frames(self):
        init, before = self.start(PRIOR)
        run = self.new_run()
        frames = "cond.n_cond_frames=1 cond.resnet_depth=18 cond.resnet_dim=12 cond.width_multiplier=0.0625 "
        more = f"{init} --steps 1 optimizer.lr=0 {frames} cond.resnet_output_shape=1,2,2"
        output, after = self.succeed(self.command(PRIOR, run, more)), weights(run)
        self.assertEqual({name: after[name] for name in before}, before)
        self.assertGreater(len(after), len(before))
        for name in after:
            is_new = name not in before and not name.endswith("num_batches_tracked")
            self.assertEqual(f"\n{name} starts fresh: the checkpoint lacks it" in output, is_new, name)

    def test_other_shapes_and_named_weights_start_fresh(self):
        init, before = self.start(VQVAE)
        run = self.new_run()
        more = f"{init} --steps 1 optimizer.lr=0 model.codes_per_book=4 adapt.fresh=decoder.conv1"
        output = self.succeed(self.command(VQVAE, run, more))
        self.assertIn("codebook.N starts fresh: it is [1, 4], and was [1, 8]", output)
        for name, kept in (("decoder.conv1.conv.weight", False), ("encoder.conv_last.conv.weight", True)):
            self.assertEqual(weights(run)[name] == before[name], kept)

    def test_a_wrong_file_is_an_error(self):
        init, _ = self.start(VQVAE)
        self.refuse(self.command(VQVAE, self.new_run(), f"{init} model.num_hiddens=12"), "most of")
        self.refuse(self.command(VQVAE, self.new_run(), f"{init} model.num_hiddens=6 adapt.fresh=nothing"), "'nothing'")

        file, bare, other = self.root / "vqvae.safetensors", self.root / "bare.safetensors", self.root / "b.safetensors"
        bare.write_bytes(file.read_bytes().replace(b'"kinema.', b'"others.'))
        other.write_bytes(file.read_bytes().replace(b"codes_per_book = 8", b"codes_per_book = 4"))
        for wrong in (bare, other):  # one has no settings, and the other does not fit its own
            command = self.command(VQVAE, self.new_run(), f"--init {wrong} --steps 1 model.codes_per_book=2")
            self.refuse(command, "does not fit the network")
            self.succeed([*command, "adapt.fresh=codebook"])

    def test_a_fresh_weight_must_learn(self):
        init, _ = self.start(VQVAE)
        for fresh in ("adapt.fresh=decoder.conv1", "model.codes_per_book=4"):
            self.refuse(self.command(VQVAE, self.new_run(), f"{init} {LORA} {fresh}"), "would stay frozen")


class Freezing(Adapting):
    def test_parameters_statistics_and_codes_stay(self):
        everything, left = self.changed(VQVAE, ""), self.changed(VQVAE, "adapt.freeze=encoder,codebook.*")
        self.assertTrue({"codebook.embeddings", "encoder.conv_last.conv.weight"} <= everything)
        self.assertTrue(any(name.startswith("encoder.") and "running_" in name for name in everything))
        self.assertEqual(left, {name for name in everything if not name.startswith(("encoder.", "codebook."))})

    @for_each()
    def test_only_the_named_learn(self, recipe):
        changed = self.changed(recipe, "adapt.train=*.bias")
        self.assertEqual({name.rpartition(".")[2] for name in changed}, {"bias"})

    def test_mistakes(self):
        for more, message in (
            ("adapt.freeze=encodre", "'encodre' matches no weight"),
            ("adapt.freeze=*", "no parameter to train"),
            ("adapt.lora=*", "needs trained ones"),
            ("adapt.lora=codebook", "matches no linear layer"),
            ("optimizer.groups=encoder", "expected GLOB:key=value"),
            ("optimizer.groups=encoder:eps=1", "lr, weight_decay or method"),
            ("optimizer.groups=encoder:lr=-1", "at least 0"),
            ("schedule.floor=0.1 schedule.shape=constant", "need a decay"),
        ):
            self.refuse(self.command(VQVAE, self.new_run(), more), message)


class Lora(Adapting):
    @for_each()
    def test_only_adapters_learn_and_exports_have_them_merged(self, recipe):
        init, before = self.start(recipe)
        run = self.train(recipe, f"{init} {LORA} --steps 4 ema.decay=0")
        after, file = weights(run), run.with_name("merged.safetensors")
        self.assertEqual({name: after[name] for name in before}, before)
        self.assertTrue(all(".lora_" in name for name in weights(run, "optimizer")))

        self.succeed(self.other_command(recipe, f"export {run} --out {file}"))
        merged, moved = read_tensors(file), 0
        self.assertEqual(merged.keys(), before.keys())
        for layer in (name.removesuffix("lora_A.weight") for name in after if name.endswith("lora_A.weight")):
            a, b = after[layer + "lora_A.weight"], after[layer + "lora_B.weight"]
            width = len(a) // 2
            delta = [8 * (b[i] * a[j] + b[i + 1] * a[width + j]) for i in range(0, len(b), 2) for j in range(width)]
            want = [w + d for w, d in zip(before[layer + "weight"], delta, strict=True)]
            self.assertLessEqual(math.dist(merged[layer + "weight"], want), 1e-6 * math.hypot(*want), layer)
            moved += any(delta)
        self.assertGreater(moved, 0)

    @for_each(PRIOR, DCAE)
    def test_the_merged_model_scores_as_the_adapted_one_did(self, recipe):
        init, _ = self.start(recipe)
        run = self.train(recipe, f"{init} {LORA} --steps 4 eval.every=4 eval.max_batches=0 ema.decay=0.5")
        scores, last = self.scores(recipe, str(run)), logged(run)[-1]
        self.assertNotEqual(scores["loss"], scores["ema/loss"])
        for name in ("loss", "ema/loss"):
            self.assertAlmostEqual(scores[name] / last[f"test/{name}"], 1, delta=1e-5)
        self.succeed(self.other_command(recipe, f"export {run} --out {run}.pth"))

    def test_it_resumes_exactly_and_starts_other_runs(self):
        run = self.assert_resumes(VQVAE, self.start(VQVAE)[0] + LORA)
        self.assertEqual(weights(self.train(VQVAE, f"--init {run} --steps 1")).keys(), self.start(VQVAE)[1].keys())
        self.train(PRIOR, f"--vqvae_ckpt {run} --steps 1")


class Optimizers(Adapting):
    MIXED = "optimizer.method=muon optimizer.groups=*.bias:method=sgd:lr=0.01 optimizer.weight_decay=0.1 ema.decay=0.5 "

    def test_a_group_has_its_own_rate_and_decay(self):
        init, before = self.start(VQVAE)
        groups = "encoder:lr=0,encoder.conv_last:lr=1e-9:weight_decay=5e8"
        after = weights(self.train(VQVAE, f"{init} --steps 1 schedule.warmup_steps=0 optimizer.groups={groups}"))
        for name in (name for name in before if name.endswith("conv.weight")):
            if name.startswith("encoder.conv_last"):
                self.assertLess(math.dist(after[name], [w / 2 for w in before[name]]), 1e-5)
            else:
                self.assertEqual(after[name] == before[name], name.startswith("encoder."), name)

    def test_warm_up_stable_decay_to_a_floor(self):
        schedule = "schedule.shape=linear schedule.warmup_steps=2 schedule.decay_steps=2 schedule.floor=0.2"
        run = self.train(VQVAE, f"--steps 7 train.log_every=1 optimizer.lr=1e-3 schedule.total_steps=6 {schedule}")
        self.assertEqual([round(1e3 * row["lr"], 6) for row in logged(run)], [0.5, 1, 1, 1, 1, 0.6, 0.2])

    def test_each_resumes_exactly(self):
        fixed = "eval.every=0 schedule.total_steps=6 "
        for recipe, more in (
            (VQVAE, "optimizer.method=sgd"),
            (PRIOR, "optimizer.method=muon --precision fp16"),
            (DCAE, "optimizer.method=muon discriminator_optimizer.method=sgd loss.disc_start_iter=2"),
            (VPP, self.MIXED),
            (EGOALLO, self.MIXED + "--devices 2 parallel.shard_optimizer=true parallel.bucket_mib=0.002"),
        ):
            with self.subTest(recipe.name):
                run = self.assert_resumes(recipe, fixed + more)
                self.assertTrue(any(name.endswith(".momentum_buffer") for name in weights(run, "optimizer")))
        self.succeed(self.other_command(EGOALLO, f"export {run} --out {run}-theirs"))
        self.refuse(self.command(EGOALLO, run, "--steps 8 --resume optimizer.method=adamw"), "the method that wrote it")

    def test_ranks_agree_with_one_process(self):
        more = f"{self.MIXED} --steps 6 parallel.bucket_mib=0.002 debug.compare_ranks=true "
        alone = self.train(PRIOR, more)
        for sharded in ("false", "true"):
            run = self.train(PRIOR, f"{more} --devices 2 parallel.shard_optimizer={sharded}")
            self.assert_close(PRIOR, run, alone)
            for part in ("optimizer", "ema"):
                got, want = (sum(weights(folder, part).values(), []) for folder in (run, alone))
                self.assertLessEqual(math.dist(got, want), 1e-4 * math.hypot(*want))


class Gpu(Simulated):
    def test_muon_and_adapters_are_inside_the_graph(self):
        more = f"{LORA} optimizer.method=muon adapt.train=fc_in optimizer.groups=*.lora_A:method=sgd ema.decay=0.5 "
        more += f"--init {self.first_run(PRIOR)} --steps 4 eval.every=0 train.batch_size=2 vqvae.cache_codes=false"
        replayed, report = self.train_on_gpu(PRIOR, more)
        self.assertEqual(report["graph_launches"], 2)
        self.assert_identical(replayed, self.train_on_gpu(PRIOR, more + " machine.graphs=false")[0])


def read_npy(path, code):
    raw = path.read_bytes()
    (size,) = struct.unpack_from("<H", raw, 8)
    return raw[10 : 10 + size].decode(), list(memoryview(raw[10 + size :]).cast(code))


class Commands(TrainerTest):
    def test_videos_become_codes_and_come_back_as_sample_reconstructs_them(self):
        run, data = self.first_run(VQVAE), self.new_data(VQVAE, "a in/b")
        codes, back = data.with_name("codes"), data.with_name("back.npy")
        self.succeed(self.other_command(VQVAE, f"encode {run} --data {data} --out {codes} --batch 2"))
        self.assertEqual({str(file.relative_to(codes)) for file in codes.rglob("*.pt")}, {"a.pt", "in/b.pt"})
        self.succeed(self.other_command(VQVAE, f"decode {run} --codes {codes}/a.pt --out {back}"))
        header, pixels = read_npy(back, "B")
        self.assertIn("(12, 8, 8, 3", header)

        shown = data.with_name("shown.npy")
        self.succeed(self.other_command(VQVAE, f"sample {run} --data {data}/a.npy --out {shown} --test_clip_stride 4"))
        clips = [sorted(p[i : i + 768] for i in range(0, len(p), 768)) for p in (pixels, read_npy(shown, "B")[1])]
        self.assertEqual(*clips)

        every_fifth = data.with_name("fifth.npy")  # three frames, and one to fill the clip
        self.succeed(
            self.other_command(VQVAE, f"encode {run} --data {data}/a.npy --out {every_fifth} data.frame_interval=5")
        )
        self.assertIn("(1, 2, 2, 2, 1", read_npy(every_fifth, "q")[0])
        every_fifth.write_bytes(every_fifth.read_bytes()[:-8] + struct.pack("<q", 8))
        for file, message in ((every_fifth, "codes must be from 0 to 7"), (data / "a.npy", "expected whole numbers")):
            self.refuse(self.other_command(VQVAE, f"decode {run} --codes {file} --out {back}"), message)

    def test_runs_are_tabulated_by_what_differs(self):
        folder = self.new_run()
        for name, more in (("a", "optimizer.lr=0.001"), ("b&c", "optimizer.lr=0.002 machine.workers=1")):
            self.succeed(self.command(VQVAE, folder / "sweep" / name, f"--steps 4 {more}"))
        last = logged(folder / "sweep/b&c")[-1]
        with (folder / "sweep/a/metrics.jsonl").open("a") as log:
            log.write('{"step": 6, "lo')
        runs, plot = [str(BUILD / "bin/kinema"), "runs", str(folder)], folder / "curves.svg"
        header, first, second = map(str.split, self.succeed([*runs, "--plot", str(plot)]).splitlines())
        self.assertEqual(header, ["run", "optimizer.lr", "step", "loss", "test/loss"])
        self.assertEqual(first[1:3], ["0.001", "4"])
        self.assertEqual(second[1:], ["0.002", "4", f"{last['loss']:.5g}", f"{last['test/loss']:.5g}"])
        curves = ElementTree.parse(plot).findall("{*}polyline")
        self.assertEqual([len(set(curve.attrib["points"].split())) for curve in curves], [2, 2, 1, 1])
        self.refuse([*runs, "--metric", "lsos"], "They have: ")
        self.refuse([*runs[:2], str(folder / "sweep/a/logs")], "holds no run")


if __name__ == "__main__":
    unittest.main()
