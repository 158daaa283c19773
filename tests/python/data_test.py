"""The loader, the writers, metrics and geometry."""

import math
import tempfile
import unittest
from pathlib import Path

import kinema
import numpy as np
from kinema import data, geometry, metrics
from support import Test, values


class Noisy:
    def __len__(self):
        return 10

    def __getitem__(self, index):
        return {"index": index, "noise": kinema.rand(2)}


class Data(Test):
    def test_batches_depend_only_on_the_seed_and_the_epoch(self):
        def epochs(workers):
            loader = data.Loader(Noisy(), 4, shuffle=True, num_workers=workers, seed=3)
            return [
                {name: kinema.cat([b[name] for b in batches]).tolist() for name in batches[0]}
                for batches in (list(loader), list(loader))
            ]

        first, second = epochs(0)
        self.assertEqual([first, second], epochs(3))
        self.assertEqual(sorted(first["index"]), list(range(10)))
        self.assertNotEqual(first["index"], second["index"])
        self.assertEqual(len({tuple(noise) for noise in first["noise"] + second["noise"]}), 20)
        next(iter(data.Loader(Noisy(), 1, num_workers=3)))  # its workers are still busy as it ends

    def test_pytorchs_loader_gives_items_their_own_form(self):
        pairs = kinema.utils.data.TensorDataset(kinema.arange(3), kinema.ones(3, 2))
        batches = [[part.tolist() for part in batch] for batch in kinema.utils.data.DataLoader(pairs, 2)]
        self.assertEqual(batches, [[[0, 1], [[1, 1], [1, 1]]], [[2], [[1, 1]]]])

    def test_an_items_error_reaches_the_caller(self):
        with self.refused("must be a dict"):
            list(data.Loader([(1, 2)]))
        with self.assertRaisesRegex(kinema.Error, "cannot hold"):
            list(data.Loader([{"name": "text"}]))

    def test_videos_are_written_and_read(self):
        video = np.random.default_rng(0).integers(256, size=(5, 8, 8, 3), dtype=np.uint8)
        with tempfile.TemporaryDirectory() as folder:
            np.save(Path(folder, "a.npy"), video)
            self.assert_same(data.read_video(Path(folder, "a.npy"), 1, 3), video[1:4])
            clip = data.videos(folder, "all", resolution=8, n_frames=5)[0]["video"]
            self.assert_same(data.to_bytes(clip + 0.5).movedim(0, -1), video)
            data.write_video(Path(folder, "b.gif"), data.tile_clips(video[None]))
            self.assertEqual(Path(folder, "b.gif").read_bytes()[:6], b"GIF89a")
            with self.refused("has 5 frames"):
                data.read_video(Path(folder, "a.npy"), 4, 2)


class Measures(Test):
    def test_metrics(self):
        images, points = kinema.rand(2, 3, 16, 16) / 2, kinema.randn(4, 9, 3)
        self.assert_close(metrics.psnr(images, images + 0.1), [20, 20], 1e-4)
        self.assert_close(metrics.ssim(images, images), [1, 1])
        self.assertAlmostEqual(metrics.frechet_distance(points[0], points[0] + 1), 3, 4)
        self.assert_close(metrics.mpjpe(points, points + 1), [math.sqrt(3)] * 4)
        self.assert_close(metrics.pa_mpjpe(2 * points + 1, points), [0] * 4)

    def test_rotations_and_a_body(self):
        turns = 0.5 * kinema.randn(2, 21, 3)
        quaternions, matrices = geometry.axis_angle_to_quaternion(turns), geometry.axis_angle_to_matrix(turns)
        self.assert_close(geometry.quaternion_to_matrix(quaternions), matrices)
        self.assert_close(geometry.quaternion_to_axis_angle(geometry.matrix_to_quaternion(matrices)), turns)
        with self.refused("no gradient"):
            geometry.matrix_to_quaternion(matrices.requires_grad_())
        poses = geometry.pose_body(kinema.tensor([[1.0, 0, 0, 0, 0, 0, 1]] * 2), quaternions)
        thighs = (poses[:, 4, 4:] - poses[:, 1, 4:]).norm(dim=1)
        self.assert_close(thighs[0], thighs[1])
        frames = values(data.draw_skeletons(poses, size=64))
        self.assertEqual(frames.shape, (2, 64, 64, 3))
        self.assertTrue((frames[0] != frames[1]).any())


if __name__ == "__main__":
    unittest.main()
