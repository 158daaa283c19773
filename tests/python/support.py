import unittest
from contextlib import AbstractContextManager
from typing import Any

import kinema
import numpy as np
import numpy.typing as npt


def values(x: Any) -> npt.NDArray[Any]:
    return x.detach().to("cpu", kinema.float64).numpy() if isinstance(x, kinema.Tensor) else np.asarray(x, np.float64)


class Test(unittest.TestCase):
    def setUp(self) -> None:
        kinema.manual_seed(0)

    def assert_close(self, got: Any, want: Any, tolerance: float = 1e-5) -> None:
        np.testing.assert_allclose(values(got), values(want), rtol=tolerance, atol=tolerance, strict=True)

    def assert_same(self, got: Any, want: Any) -> None:
        self.assert_close(got, want, 0)

    def refused(self, pattern: str) -> AbstractContextManager[Any]:
        return self.assertRaisesRegex(kinema.InputError, pattern)
