"""The ops of sorting, scanning, gathering and resampling against NumPy, on the device that KINEMA_TEST_DEVICE names."""

import itertools
import math
import os
import unittest

import kinema
import numpy as np
from kinema.nn import functional as F
from support import Test, values

DEVICE = os.environ.get("KINEMA_TEST_DEVICE", "cpu")
RANDOM = np.random.default_rng(0)


def on_device(array):
    return kinema.tensor(array, device=DEVICE)


def normal(*shape):
    return kinema.randn(shape, device=DEVICE, requires_grad=True)


class Lines(Test):
    def test_running_totals(self):
        for dtype, (shape, axis) in itertools.product(("float32", "float64", "int64"), (((3, 70), 1), ((2, 37, 3), 1))):
            array = RANDOM.choice([-1, 1, 1, 1, 2], shape).astype(dtype)
            self.assert_same(on_device(array).cumsum(axis), array.cumsum(axis))
            self.assert_same(on_device(array).cumprod(axis), array.cumprod(axis))

    def test_sorting_is_stable_and_puts_nan_last(self):
        for dtype, n in itertools.product(("float32", "float64", "int64"), (1, 37, 200)):
            array = RANDOM.integers(-9, 9, (2, n)).astype(dtype)
            x = on_device(array)
            self.assert_same(x.argsort(), array.argsort(kind="stable"))
            self.assert_same(x.T.topk(1 + n // 30, 0).indices.T, (-array).argsort(kind="stable")[:, : 1 + n // 30])
        self.assertEqual(on_device([math.nan, 0.0, -math.inf, -0.0, -2.0]).argsort().tolist(), [2, 4, 1, 3, 0])

    def test_gather_and_scatter(self):
        index = RANDOM.integers(0, 4, (2, 9, 3))
        for dtype in "uint8", "float16", "float32", "float64", "int64":
            table, listed = (RANDOM.integers(0, 9, shape).astype(dtype) for shape in ((2, 4, 3), index.shape))
            self.assert_same(on_device(table).gather(1, on_device(index)), np.take_along_axis(table, index, 1))
            written, added = table.copy(), table.copy()
            for o, j, i in np.ndindex(index.shape):
                written[o, index[o, j, i], i] = listed[o, j, i]
                added[o, index[o, j, i], i] += listed[o, j, i]
            self.assert_same(on_device(table).scatter(1, on_device(index), on_device(listed)), written)
            self.assert_same(on_device(table).scatter_add(1, on_device(index), on_device(listed)), added)
        with self.refused("out of range"):
            kinema.zeros(3).gather(0, kinema.tensor([3]))


class Functions(Test):
    def test_special_functions(self):
        for dtype in "float32", "float64":
            a, b = RANDOM.uniform(-0.99, 0.99, (2, 37)).astype(dtype)
            for name in ("asin", "acos", "atan", "sinh", "asinh", "atanh", "log1p", "expm1"):
                self.assert_close(getattr(on_device(a), name)(), getattr(np, name)(a))
            for name in ("atan2", "hypot", "fmod", "remainder", "floor_divide"):
                self.assert_close(getattr(on_device(a), name)(on_device(b)), getattr(np, name)(a, b))
            self.assert_close(on_device(a + 2).acosh(), np.acosh(a + 2))
            self.assert_close(on_device(a).erf(), [math.erf(x) for x in a])
            self.assert_close(on_device(a).erfinv().erf(), a)
            self.assert_same(on_device(np.arange(-3, 3, 0.5, dtype)).round(), np.arange(-3, 3, 0.5).round())
        i, j = np.array([7, -7, 7, -7, 2**60 + 1]), np.array([2, 2, -2, -2, 3])
        for name in ("floor_divide", "remainder", "fmod", "bitwise_and", "bitwise_or", "bitwise_xor"):
            self.assertEqual(getattr(on_device(i), name)(on_device(j)).tolist(), getattr(np, name)(i, j).tolist())

    def test_einsum(self):
        for equation, *shapes in (
            ("bhid,bhjd->bhij", (2, 3, 4, 5), (2, 3, 6, 5)),
            ("...ij,j,k...->ki...", (2, 1, 3, 4), (4,), (5, 6)),
            ("iij", (3, 3, 2)),
        ):
            arrays = [RANDOM.standard_normal(shape, np.float32) for shape in shapes]
            self.assert_close(kinema.einsum(equation, *map(on_device, arrays)), np.einsum(equation, *arrays))

    def test_draws_have_their_distributions(self):
        weights = on_device([1.0, 0, 2, 5])
        drawn = values(kinema.multinomial(weights, 2000, replacement=True)).astype(int)
        self.assert_close(np.bincount(drawn) / 2000, values(weights) / 8, 0.04)
        distinct = values(kinema.multinomial(weights.expand(500, 4), 3)).astype(int)
        self.assert_same(np.sort(distinct), [[0, 2, 3]] * 500)
        self.assert_close(np.bincount(distinct[:, 0]) / 500, values(weights) / 8, 0.07)
        self.assert_same(kinema.randint(-2, 3, (200,), device=DEVICE).unique(), range(-2, 3))
        self.assert_same(kinema.randperm(50, device=DEVICE).sort().values, range(50))


class Layers(Test):
    def agree(self, ours, plain, *inputs):
        got, want = ours(*inputs), plain(*inputs)
        self.assert_close(got, want, 1e-4)
        upstream = kinema.randn_like(got)
        for pair in zip(*(kinema.autograd.grad(y, inputs, upstream) for y in (got, want)), strict=True):
            self.assert_close(*pair, 1e-4)

    def test_dilated_and_grouped_convolution(self):
        for groups, outputs, kernel, window in (
            (1, 3, 3, {"dilation": 2, "padding": 2}),
            (2, 4, 2, {"dilation": (3, 1), "padding": (1, 0), "stride": 2}),
            (4, 8, (2, 3), {"padding": (2, 0), "stride": (1, 2)}),
            (4, 4, 3, {"dilation": 2, "padding": 3}),
            (4, 4, 3, {"stride": 100000}),
            (4, 4, (3, 5), {"padding": (0, 1), "stride": (2, 3)}),
            (1, 40, (3, 2), {"dilation": (9, 7), "padding": (10, 7), "stride": (2, 1)}),  # enough work for lattices
        ):

            def plain(x, weight, groups=groups, window=window):
                patches = F.unfold(x, weight.shape[2:], **window).unflatten(1, (groups, -1))
                return kinema.einsum("bgkp,gok->bgop", patches, weight.flatten(1).unflatten(0, (groups, -1))).flatten(
                    1, 2
                )

            def ours(x, weight, groups=groups, window=window):
                return F.conv2d(x, weight, groups=groups, **window).flatten(2)

            with self.subTest(groups=groups, window=window):
                self.agree(ours, plain, normal(2, 4, 8, 7), normal(outputs, 4 // groups, *np.broadcast_to(kernel, 2)))

    def test_attention_in_rows_that_a_large_bias_hides_whole(self):
        place = kinema.arange(40, device=DEVICE)
        for low in -1e9, kinema.finfo(kinema.float32).min:
            bias = kinema.where((place[:, None] < place) | (place < 4), low, 0.0)
            self.agree(
                lambda q, k, v, bias=bias: F.scaled_dot_product_attention(q, k, v, bias),
                lambda q, k, v, bias=bias: (q @ k.mT / 2 + bias).softmax(-1) @ v,
                *(normal(1, 2, 40, 4) for _ in range(3)),
            )

    @unittest.skipUnless(DEVICE == "cpu", "a GPU stays in 16 bits, as PyTorch's does")
    def test_attention_under_a_learned_bias_rounds_only_its_results(self):
        given = [(normal(*shape) * 4).bfloat16() for shape in [(2, 2, 6, 8)] * 3 + [(6, 6)]]
        results = []
        for dtype in kinema.bfloat16, kinema.float32:
            inputs = [x.detach().to(dtype).requires_grad_() for x in given]
            out = F.scaled_dot_product_attention(*inputs)
            self.assertEqual(out.dtype, dtype)
            out.sum().backward()
            results.append([x.detach().bfloat16().float() for x in (out, *(x.grad for x in inputs))])
        for got, want in zip(*results, strict=True):
            self.assert_same(got, want)

    def test_a_loss_that_is_compiled_and_then_recomputed_eagerly(self):
        def loss(x):
            return F.cross_entropy(x * 2, kinema.arange(3, device=DEVICE))

        self.agree(kinema.compile(lambda x: kinema.utils.checkpoint.checkpoint(loss, x)), loss, normal(3, 5))

    def test_attention_under_long_masks(self):
        def plain(q, k, v, mask):
            scores = q @ k.mT / math.sqrt(q.size(-1))
            return (scores.masked_fill(~mask, -math.inf) if mask.dtype == kinema.bool else scores + mask).softmax(
                -1
            ) @ v

        frames = kinema.arange(260, device=DEVICE) // 20
        mask, qkv = frames[:, None] >= frames, [normal(1, 1, 260, 8) for _ in range(3)]
        for _ in range(2):
            self.agree(lambda *x: F.scaled_dot_product_attention(*x, mask), lambda *x: plain(*x, mask), *qkv)
            mask[:20, -20:] = True
        if DEVICE == "cpu":  # with a gradient for the mask
            self.agree(
                F.scaled_dot_product_attention,
                plain,
                *(normal(1, 8, n, 4) for n in (1100, 1000, 1000)),
                normal(1100, 1000),
            )


if __name__ == "__main__":
    unittest.main()
