"""The CPU's one-pass kernels for float32 against the compositions, which float64 takes."""

import itertools
import math
import unittest
from functools import partial

import kinema
import numpy as np
from kinema.nn import functional as F
from support import Test

RANDOM = np.random.default_rng(0)
EDGES = [0.0, -0.0, 1e-6, -1e-6, 0.25, -0.75, 1, -1, 3, -3, 21, -95, 95, 2.0**30, math.inf, -math.inf, math.nan]


class OnePass(Test):
    def assert_as_composed(self, op, *arrays, gradients=True):
        results = []
        for dtype in kinema.float32, kinema.float64:
            inputs = [kinema.tensor(np.float32(array)).to(dtype).requires_grad_(gradients) for array in arrays]
            y = op(*inputs)
            if gradients:
                (y * kinema.arange(y.numel()).reshape(y.shape).sin()).sum().backward()
            results.append([y, *(x.grad for x in inputs if gradients)])
        for got, want in zip(*results, strict=True):
            self.assert_close(got, want)

    def test_formulas(self):
        for op in (
            *(kinema.rsqrt, kinema.sign, kinema.ceil, kinema.trunc, F.hardswish, F.softplus, F.elu, F.selu),
            lambda x: F.softplus(x, 2, 1),
        ):
            self.assert_as_composed(op, EDGES, gradients=False)
            self.assert_as_composed(op, RANDOM.normal(0, 3, 37))
        for op in kinema.maximum, kinema.minimum, kinema.remainder, kinema.floor_divide:
            self.assert_as_composed(op, *np.meshgrid(EDGES, EDGES), gradients=False)
            self.assert_as_composed(op, *RANDOM.normal(0, 3, (2, 37)))

    def test_remainders_are_exact_where_the_quotient_rounds_up(self):
        a, b = np.arange(-300, 300, dtype="float32") * np.float32(0.3), np.float32(0.3)
        self.assert_same(kinema.tensor(a) % 0.3, a % b)
        self.assert_same(kinema.tensor(a) // 0.3, a // b)

    def test_rows(self):
        for n in 8, 37, 2200:
            for op in kinema.softmax, kinema.log_softmax, kinema.flip:
                self.assert_as_composed(lambda x, op=op: op(x, -1), RANDOM.normal(50, 2, (2, 3, n)))
                self.assert_as_composed(lambda x, op=op: op(x, 1), [[0] * n + [e] for e in EDGES], gradients=False)
            self.assert_as_composed(lambda x: x.prod(1), RANDOM.normal(1, 0.02, (3, n)), gradients=False)

    def test_triangles(self):
        array = RANDOM.integers(1, 9, (2, 3, 5))
        for name, dtype, k in itertools.product(("tril", "triu"), ("uint8", "float32"), (-9, -1, 0, 2, 9)):
            self.assert_same(getattr(kinema.tensor(array.astype(dtype)), name)(k), getattr(np, name)(array, k))
        x = kinema.ones(3, 5, requires_grad=True)
        x.triu(1).sum().backward()
        self.assert_same(x.grad, np.triu(np.ones((3, 5)), 1))

    def test_image_filters(self):
        images = RANDOM.normal(size=(2, 19, 7, 6))
        modes = ("nearest", None), ("nearest-exact", None), ("bilinear", False), ("bilinear", True)
        for (mode, corners), size in itertools.product(modes, ((14, 12), (3, 13), (1, 1))):
            self.assert_as_composed(partial(F.interpolate, size=size, mode=mode, align_corners=corners), images)
        self.assert_as_composed(partial(F.interpolate, scale_factor=1.7, mode="bilinear"), images)
        windows = (2, 2, 0), (3, 1, 1), ((3, 4), (2, 3), (1, 2))
        for window, ceil, counts in itertools.product(windows, (False, True), (False, True)):
            self.assert_as_composed(lambda x, options=(*window, ceil, counts): F.avg_pool2d(x, *options), images)

    def test_grid_sample(self):
        images, grid = RANDOM.normal(size=(2, 19, 7, 6)), RANDOM.uniform(-1.4, 1.4, (2, 9, 8, 2))
        grid[0, 0, :4] = [[-1, 1], [1, -1], [math.nan, 0], [0, math.inf]]
        for corners in False, True:
            self.assert_as_composed(partial(F.grid_sample, align_corners=corners), images, grid, gradients=False)


if __name__ == "__main__":
    unittest.main()
