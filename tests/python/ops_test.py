"""The corners of ops that PyTorch's samples probe, and the fused paths that those samples do not reach."""

import math
import unittest

import kinema
import numpy as np
from kinema.nn import functional as F
from support import Test, values


class Corners(Test):
    def test_a_number_has_the_axes_0_and_minus_1(self):
        x = kinema.tensor(3.0)
        for axis in 0, -1:
            results = (
                x.sum(axis),
                x.amax(axis),
                x.logsumexp(axis),
                x.squeeze(axis),
                x.transpose(axis, 0),
                x.movedim(axis, 0),
            )
            for result in (*results, x.index_select(axis, kinema.tensor([0]))):
                self.assert_same(result, 3)
            self.assertEqual((x.argmax(axis).item(), x.softmax(axis).item()), (0, 1))
        for op in x.sum, x.flatten, x.softmax:
            with self.refused("no axis 1"):
                op(1)

    def test_shapes_are_checked_even_without_elements(self):
        self.assertEqual(kinema.zeros(0, 6).unflatten(1, (2, -1)).shape, (0, 2, 3))
        with self.refused("unflatten: cannot make"):
            kinema.zeros(0, 6).unflatten(1, (2, 2))
        for sizes in (-1, 1), (-2,):
            with self.refused("expand: cannot make"):
                kinema.zeros(1).expand(sizes)

    def test_an_empty_batch_gives_an_empty_result_and_zero_gradients(self):
        cases = {
            "conv": ((4, 2, 3, 3), (0, 4, 3, 3), F.conv2d),
            "transposed": ((2, 4, 3, 3), (0, 4, 7, 7), F.conv_transpose2d),
            "pool": ((), (0, 2, 2, 2), lambda x, w: F.max_pool2d(x * w, 2)),
            "layer": ((5,), (0, 2, 5, 5), lambda x, w: F.layer_norm(x, 5, w)),
            "rms": ((5,), (0, 2, 5, 5), lambda x, w: F.rms_norm(x, 5, w)),
            "group": ((2,), (0, 2, 5, 5), lambda x, w: F.group_norm(x, 2, w)),
            "attention": ((5, 5), (0, 2, 5, 5), lambda x, w: F.scaled_dot_product_attention(x, w, w)),
        }
        for name, (weight_shape, shape, op) in cases.items():
            with self.subTest(name):
                weight = kinema.randn(weight_shape, requires_grad=True)
                y = op(kinema.zeros(0, 2, 5, 5), weight)
                self.assertEqual(y.shape, shape)
                y.sum().backward()
                self.assert_same(weight.grad, np.zeros(weight_shape))
        self.assert_same(kinema.zeros(2, 0).logsumexp(1), [-math.inf] * 2)
        self.assertEqual(kinema.zeros(2, 0).softmax(1).shape, (2, 0))

    def test_integers_stay_integers(self):
        big = 2**40 + 1
        x = kinema.tensor([-big, 3])
        for result, want in (x.abs(), [big, 3]), (x.floor(), [-big, 3]), (F.relu(x), [0, 3]), (x[1:] ** 20, [3**20]):
            self.assertEqual((result.dtype, result.tolist()), (kinema.int64, want))
        powers = kinema.tensor([3, 3, 2, -1]) ** kinema.tensor([39, 41, -1, -3])
        self.assertEqual(powers.tolist(), [3**39, 3**41 - 2 * 2**64, 0, -1])
        with self.refused("no power -1"):
            x**-1
        with self.refused("no sign"):
            kinema.tensor(True).neg()

    def test_16_bit_types_round_once(self):
        for dtype in kinema.bfloat16, kinema.float16:
            self.assertTrue(kinema.full((), 0.1, dtype=dtype) == 0.1)
            x = (4 * kinema.randn(8, 50)).to(dtype)
            self.assert_same(x.softmax(1), x.to(kinema.float32).softmax(1).to(dtype))
            self.assert_same(x.logsumexp(1), x.to(kinema.float32).logsumexp(1).to(dtype))
            for op in kinema.div, kinema.pow:
                pair = [(0.5 + kinema.rand(shape)).to(dtype).requires_grad_() for shape in ((8, 50), (50,))]
                wide = op(*(x.to(kinema.float32) for x in pair))
                for got, want in zip(*(kinema.autograd.grad(y.sum(), pair) for y in (op(*pair), wide)), strict=True):
                    self.assert_same(got, want)

    def test_angles_of_any_size(self):
        angles = np.array([1, 4e4, -3e9, 1e30, math.inf], np.float32)
        with np.errstate(invalid="ignore"):
            self.assert_close(kinema.tensor(angles).sin(), np.sin(angles))
            self.assert_close(kinema.tensor(angles).cos(), np.cos(angles))

    def test_entries_that_share_an_index_add_up(self):
        source = kinema.tensor([[1.0, 2, 4]], requires_grad=True)
        total = kinema.ones(1, 2).index_add(1, kinema.tensor([1, 0, 1]), source, alpha=2)
        self.assert_same(total, [[5, 11]])
        total.backward(kinema.tensor([[1.0, 3]]))
        self.assert_same(source.grad, [[6, 2, 6]])
        with self.refused("out of range"):
            total.index_add(1, kinema.tensor([0, 1, 2]), source)

    def test_a_stride_that_the_kernels_cannot_count_is_refused(self):
        with self.refused("must be at most"):
            F.conv1d(kinema.ones(1, 1, 4), kinema.ones(1, 1, 2), stride=2**32)

    def test_a_long_graph_is_freed_without_recursion(self):
        x = y = kinema.ones((), requires_grad=True)
        for _ in range(200_000):
            y = y + 1
        y.backward()
        del y
        self.assertEqual(x.grad.item(), 1)


class FusedPaths(Test):
    def agree(self, fused, plain, *shapes):
        inputs = [kinema.randn(shape, requires_grad=True) for shape in shapes]
        got, want = fused(*inputs), plain(*inputs)
        self.assert_close(got, want)
        upstream = kinema.randn(got.shape)
        for pair in zip(*(kinema.autograd.grad(y, inputs, upstream) for y in (got, want)), strict=True):
            self.assert_close(*pair)

    def test_doubling_and_halving_images(self):
        for op in F.pixel_shuffle, F.pixel_unshuffle, lambda x, r: F.interpolate(x, scale_factor=r):
            self.agree(lambda x, op=op: op(x, 2), lambda x, op=op: op(x.to(kinema.float64), 2), (2, 8, 4, 6))

    def test_grouped_convolution_that_keeps_the_size(self):
        def plain(x, weight, bias):
            return F.conv3d(x[:, :, None], weight[:, :, None], bias, padding="same", groups=4 // weight.size(1))[
                :, :, 0
            ]

        def fused(x, weight, bias):
            return F.conv2d(x, weight, bias, padding="same", groups=4 // weight.size(1))

        for weight in (4, 1, 3, 3), (4, 2, 1, 1), (4, 2, 3, 1):
            self.agree(fused, plain, (2, 4, 5, 5), weight, (4,))

    def test_a_mask_of_keys_with_a_query_that_sees_none(self):
        mask = kinema.tensor([[False, True, True, False], [True] * 4])[:, None, None]
        self.agree(
            lambda *qkv: F.scaled_dot_product_attention(*qkv, mask, is_causal=True),
            lambda *qkv: F.scaled_dot_product_attention(*qkv, mask.expand(2, 3, 4, 4), is_causal=True),
            *[(2, 3, 4, 8)] * 3,
        )

    def test_cross_entropy_with_ignored_targets(self):
        target = kinema.tensor([1, -100, 4])
        self.agree(lambda x: F.cross_entropy(x, target), lambda x: -x.log_softmax(1)[[0, 2], [1, 4]].mean(), (3, 5))
        with self.refused("neither in"):
            F.cross_entropy(kinema.zeros(3, 4), target)

    def test_dropout_follows_the_seed_and_backward_its_mask(self):
        x = kinema.ones(100, 100, requires_grad=True)
        state = kinema.get_rng_state()
        y, other = F.dropout(x, 0.25), F.dropout(x, 0.25)
        y.sum().backward()
        self.assert_same(x.grad, y)
        self.assert_close(np.unique(values(y)), [0, 4 / 3])
        self.assertAlmostEqual(values((y == 0) & (other == 0)).mean(), 1 / 16, delta=0.01)
        kinema.set_rng_state(state)
        self.assert_same(F.dropout(x, 0.25), y)


if __name__ == "__main__":
    unittest.main()
