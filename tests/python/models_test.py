"""Each trained model gives in Python what its trainer's commands write."""

import signal
import unittest

import kinema
import numpy as np
from kinema import models
from recipes import BUILD, DCAE, EGOALLO, FAR, GENMO, PRIOR, RECIPES, VPP, VQVAE, TrainerTest
from support import Test, values

CPU = {"machine.device": "cpu"}


def as_bytes(clips):
    return (clips.clamp(0, 1) * 255 + 0.5).to(kinema.uint8).movedim(1, -1)


class Models(Test, TrainerTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        kinema.set_num_threads(1)

    def written_by(self, recipe, command, name, *words):
        out = self.new_run().with_name(name)
        program = str(BUILD / "bin" / f"kinema-{recipe.name}")
        run = str(self.first_run(recipe))
        self.succeed([program, command, run, "--out", str(out), "--threads", "1", "machine.device=cpu", *words])
        return np.load(out)

    def assert_same_arrays(self, got, want):
        with want:
            self.assertEqual(list(got), list(want))
            for name in want:
                self.assert_same(got[name], want[name])

    def test_videogpt_samples_and_the_vqvae_decodes_them(self):
        prior = models.VideoGPT(self.first_run(PRIOR), CPU)
        clips = prior.sample(3, temperature=0.7, seed=5)
        want = self.written_by(PRIOR, "sample", "clips.npy", "sample.count=3", "sample.temperature=0.7", "train.seed=5")
        self.assert_same(as_bytes(clips), want)
        self.assertFalse(np.array_equal(values(prior.sample(3, temperature=0.7, seed=6)), values(clips)))

        vqvae = models.VQVAE(self.first_run(VQVAE), CPU)
        codes = vqvae.encode(clips.numpy() - 0.5)
        self.assertEqual((codes.dtype, codes.shape), (kinema.int64, (3, 2, 2, 2, 1)))
        self.assertEqual(vqvae.decode(codes).shape, clips.shape)
        with self.refused("out of range"):
            vqvae.decode(codes + 1000)
        with self.refused("was trained on clips of 4 frames"):
            vqvae.encode(np.zeros((1, 3, 8, 8, 8), np.float32))
        with self.refused("holds NaN"):
            vqvae.encode(np.full((1, 3, 4, 8, 8), np.nan, np.float32))
        for ignored in ({"video": clips}, {"label": [0, 0, 0]}):
            with self.refused("would ignore"):
                prior.sample(3, **ignored)

    def test_a_loss_through_the_decoder_has_a_gradient(self):
        model = models.DCAE(self.first_run(DCAE), CPU)
        latents = model.encode(2 * kinema.rand(1, 3, 8, 8) - 1).requires_grad_()
        upstream, change = kinema.randn(1, 3, 8, 8), 1e-3 * kinema.randn_like(latents)
        model.decode(latents).backward(upstream)
        with kinema.no_grad():
            rise = ((model.decode(latents + change) - model.decode(latents - change)) * upstream).sum() / 2
        self.assert_close((latents.grad * change).sum() / rise, 1, 0.02)
        self.assertEqual([p.grad for p in model.requires_grad_().parameters() if p.grad is not None], [])

    def test_each_network_learns_in_a_loop_of_ones_own(self):
        for recipe in RECIPES:
            with self.subTest(recipe.name):
                model = models.Model(recipe.name, self.first_run(recipe), CPU)
                batch = next(iter(kinema.data.Loader(model.dataset(), 4)))
                lent = {name: (array := weight.numpy(), array.copy()) for name, weight in model.state_dict().items()}
                optimizer, losses = kinema.optim.AdamW(model.requires_grad_().parameters(), 3e-4), []
                for _ in range(3):
                    kinema.manual_seed(0)
                    (loss := model(batch)["loss"]).backward()
                    optimizer.step()
                    losses.append(loss.item())
                self.assertLess(losses[-1], losses[0])
                for array, copy in lent.values():  # the optimiser has moved the weights out of that memory
                    np.testing.assert_array_equal(array, copy)

    def test_the_vqvae_reconstructs_as_its_command_does(self):
        clip = np.random.default_rng(0).integers(256, size=(4, 8, 8, 3), dtype=np.uint8)
        folder = self.new_run()
        folder.mkdir()
        np.save(folder / "clip.npy", clip)
        want = self.written_by(VQVAE, "sample", "again.npy", f"data.path={folder}")
        vqvae = models.VQVAE(self.first_run(VQVAE), CPU)
        video = kinema.tensor(clip).movedim(-1, 0)[None] / 255 - 0.5
        self.assert_same(as_bytes(vqvae.decode(vqvae.encode(video)) + 0.5), want)

    def test_dcae(self):
        dcae = models.DCAE(self.first_run(DCAE), CPU)
        latents = dcae.encode(2 * kinema.rand(2, 3, 8, 8) - 1)
        self.assertEqual(latents.shape, (2, 4, 2, 2))
        np.save(self.root / "latents.npy", latents)
        want = self.written_by(DCAE, "decode", "frames.npy", "--latents", str(self.root / "latents.npy"))
        self.assert_same(as_bytes((dcae.decode(latents) + 1) / 2), want)
        with self.refused("floating-point"):
            dcae.encode(np.zeros((1, 3, 8, 8), np.uint8))

    def test_far_steps_as_its_command_continues(self):
        clip = np.random.default_rng(0).integers(256, size=(2, 8, 8, 3), dtype=np.uint8)
        np.save(self.root / "given.npy", clip)
        words = f"--video {self.root}/given.npy --context 2 --frames 3".split()
        want = self.written_by(FAR, "sample", "continued.npy", *words)[:, 1]
        far, given = models.FAR(self.first_run(FAR), CPU), kinema.tensor(clip).movedim(-1, 1)[None] / 255
        world = far.rollout()
        frames = [world.observe(given[:, i]) for i in range(2)] + [world.step() for _ in range(3)]
        self.assert_same(as_bytes(kinema.stack(frames, 2)), want)
        self.assert_same(as_bytes(far.sample(given, 3).movedim(2, 1)), want)
        with self.refused("neither labels nor actions"):
            world.step(9)

    def test_egoallo(self):
        head = np.array([[0.5**0.5, 0.5**0.5, 0, 0, 0, -0.03 * t, 1.7] for t in range(7)])
        np.save(self.root / "head.npy", head)
        words = f"sample.head={self.root / 'head.npy'}", "sample.num_samples=2", "sample.floor_z=0.1", "train.seed=3"
        model = models.EgoAllo(self.first_run(EGOALLO), CPU | {"sample.guidance_inner": False})
        got = model.sample(head, 2, floor_z=0.1, seed=3)
        self.assert_same_arrays(
            got, self.written_by(EGOALLO, "sample", "body.npz", "sample.guidance_inner=false", *words)
        )
        self.assertEqual(got["body_quats"].shape, (2, 6, 21, 4))
        with self.refused("unit quaternion"):
            model.sample(2 * head)

    def test_genmo(self):
        keypoints = np.random.default_rng(0).uniform([0, 0, 0.9], [400, 400, 1], (9, 17, 3)).astype(np.float32)
        conditions = {"kp2d": keypoints, "K_fullimg": np.array([[500.0, 0, 200], [0, 500, 200], [0, 0, 1]])}
        np.savez(self.root / "seen.npz", **conditions)
        model = models.GENMO(self.first_run(GENMO), CPU)
        want = self.written_by(GENMO, "sample", "motion.npz", f"sample.input={self.root / 'seen.npz'}", "train.seed=2")
        self.assert_same_arrays(model.sample(conditions, seed=2), want)
        self.assertEqual(model.sample(frames=5)["transl"].shape, (5, 3), "the earlier conditions are gone")

    def test_vpp_follows_a_plan_until_it_is_reset(self):
        def seeing(level):
            return {"rgb_obs": dict.fromkeys(["rgb_static", "rgb_gripper"], np.full((20, 20, 3), level, np.uint8))}

        def second_action(level, resets):
            policy = models.VPP(self.first_run(VPP), CPU)
            policy.step(seeing(10), "push the block")
            if resets:
                policy.reset()
            return policy.step(seeing(level), {"lang_text": "push the block"}).tolist()

        self.assertEqual(len(second_action(10, False)), 7)
        self.assertEqual(second_action(10, False), second_action(240, False))
        self.assertNotEqual(second_action(10, True), second_action(240, True))

    def test_any_model_by_its_name(self):
        vpp = models.Model("vpp", self.first_run(VPP), CPU)
        seen = dict.fromkeys(["rgb_static", "rgb_gripper"], np.zeros((20, 20, 3), np.uint8))
        push, lift = (vpp.call("plan", seen | {"instruction": text})["actions"] for text in ("push", "lift it"))
        self.assertEqual(push.shape[1], 7)
        self.assertNotEqual(push.tolist(), lift.tolist())
        self.assertIn("Video_Former.latents", vpp.state_dict())
        with self.refused("expected one of dcae, egoallo"):
            models.Model("gpt", self.first_run(VPP), CPU)

    def test_a_signal_ends_a_sampler_and_the_model_is_still_good(self):
        class Rang(Exception):
            pass

        def ring(*_):
            raise Rang

        policy = models.VPP(self.first_run(VPP), CPU | {"sampling.num_sampling_steps": 999_999})  # minutes of work
        self.addCleanup(signal.signal, signal.SIGVTALRM, signal.signal(signal.SIGVTALRM, ring))
        cameras = dict.fromkeys(["rgb_static", "rgb_gripper"], np.zeros((20, 20, 3), np.uint8))
        for _ in range(2):  # had the first call finished, the second would only read its plan
            with self.assertRaises(Rang):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
                policy.step({"rgb_obs": cameras}, "push the block")
        self.assertTrue(kinema.is_grad_enabled())

    def test_bad_checkpoints_and_settings(self):
        with self.refused("nowhere"):
            models.DCAE(self.root / "nowhere", CPU)
        with self.refused("model.nonsense"):
            models.VQVAE(self.first_run(VQVAE), {"model.nonsense": 1})


if __name__ == "__main__":
    unittest.main()
