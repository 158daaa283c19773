"""Making tensors, sharing them with NumPy, and indexing."""

import copy
import gc
import pickle
import unittest
import weakref

import kinema
import numpy as np
from support import Test


class Sharing(Test):
    def test_memory_is_shared_both_ways_in_each_type_and_layout(self):
        for dtype in ("float32", "float16", "float64", "int64", "int32", "uint8", "bool"):
            array = np.zeros((4, 6), dtype).T[1::2, :3]
            tensor = kinema.from_dlpack(array)
            self.assertEqual((tensor.dtype.name, tensor.shape, tensor.stride()), (dtype, (3, 3), (2, 6)))
            tensor[1, 2] = 1
            back = np.from_dlpack(tensor)
            back[0, 1] = 1
            self.assertEqual(array.dtype, back.dtype)
            self.assert_same(array, [[0, 1, 0], [0, 0, 1], [0, 0, 0]])

    def test_each_side_keeps_the_other_alive_and_then_lets_go(self):
        array = np.arange(5.0)
        watch, view = weakref.ref(array), kinema.from_dlpack(array)[1:].numpy()
        del array
        gc.collect()
        self.assertIsNotNone(watch())
        self.assert_same(view, [1, 2, 3, 4])
        del view
        self.assertIsNone(watch())

    def test_what_cannot_be_shared_is_refused_and_can_be_copied(self):
        unaligned = np.zeros(13, np.uint8)[1:].view(np.float32)
        cases = {"read-only": np.broadcast_to(2.0, 3), "backwards": np.arange(3.0)[::-1], "aligned": unaligned}
        for reason, array in (cases | {"16 bits": np.arange(3, dtype=np.int16)}).items():
            with self.refused(reason):
                kinema.from_dlpack(array)
            self.assert_same(kinema.tensor(array), array)
        with self.refused("complex"):
            kinema.tensor([1j])
        with self.refused("detach"):
            kinema.ones(1, requires_grad=True).numpy()

    def test_tensor_copies_and_chooses_types_as_pytorch_does(self):
        array = np.ones(2)
        tensor = kinema.tensor(array)
        array[0] = 5
        self.assertEqual((tensor.dtype, tensor.tolist()), (kinema.float64, [1, 1]))
        self.assertEqual(
            [kinema.tensor(x).dtype.name for x in (1.5, [1], True, [])], ["float32", "int64", "bool", "float32"]
        )
        self.assertEqual(kinema.tensor(0.1, kinema.float64).item(), 0.1)
        self.assertEqual((kinema.tensor([1]) + (2**60 + 1)).item(), 2**60 + 2)

    def test_pickle_and_deepcopy_keep_type_and_role(self):
        weight = kinema.nn.Parameter(kinema.randn(2, 3).to(kinema.bfloat16))
        for twin in pickle.loads(pickle.dumps(weight)), copy.deepcopy(weight):
            self.assertEqual((type(twin), twin.dtype, twin.requires_grad), (type(weight), weight.dtype, True))
            self.assertNotEqual(twin.data_ptr(), weight.data_ptr())
            self.assert_same(twin, weight)

    def test_printing(self):
        self.assertEqual(repr(kinema.tensor([1, 2])), "tensor([1, 2], dtype=kinema.int64)")
        self.assertEqual(f"{kinema.tensor(0.25, requires_grad=True):.3f}", "0.250")


MASK = np.arange(20).reshape(4, 5) % 3 == 0
INDICES = np.s_[
    1, -1, 1:, ::2, 5:2, None, ..., (), (..., 1), (0, None, slice(1, None, 3)), [2, 0], [-1], [],
    (slice(None), [[0], [3]], [1, 4]), ([0, 2], slice(None), [1, 0]), (slice(None), MASK),
    np.array([True, False, True]),
]  # fmt: skip


class Indexing(Test):
    def test_reading_writing_and_gradients_follow_numpy(self):
        array = np.arange(60.0).reshape(5, 4, 3).T
        for index in INDICES:
            with self.subTest(index=index):
                x = kinema.tensor(array, requires_grad=True)
                self.assert_same(x[index], array[index])
                x[index].sum().backward()
                marked = np.zeros_like(array)
                marked[index] = 1
                self.assert_same(x.grad, marked)
                written = kinema.from_dlpack(np.zeros_like(array))
                written[index] = kinema.tensor(array[index])
                self.assert_same(written, marked * array)

    def test_bad_indices(self):
        x = kinema.zeros(2, 3)
        for index in 2, (0, -4), (0, 0, 0), ([0], [3]), [True], (..., ...):
            with self.subTest(index=index), self.assertRaises(IndexError):
                x[index]
        for reason, index in {"step": slice(None, None, -1), "int64": [0.5]}.items():
            with self.refused(reason):
                x[index]

    def test_writes_in_place_never_lose_a_gradient(self):
        weight = kinema.ones(2, requires_grad=True)
        with self.refused("only under no_grad"):
            weight -= 1
        total = kinema.zeros(())
        total += (3 * weight).sum()
        total.backward()
        with kinema.no_grad():
            weight -= weight.grad
        self.assertTrue(weight.requires_grad and weight.is_leaf)
        self.assert_same(weight, [-2, -2])

    def test_a_recorded_write_reaches_every_view_of_that_memory(self):
        a, b = (kinema.tensor(numbers, requires_grad=True) for numbers in ([1.0, 2, 3, 4], [5.0, 6]))
        whole = a * 1
        front, constant = whole[:3], whole.detach()
        whole[1:3] = b
        front[::2].mul_(b)
        whole[[3]] += 1
        self.assertEqual((whole.tolist(), front.tolist()), ([5, 5, 36, 5], [5, 5, 36]))
        self.assertEqual((constant.tolist(), constant.requires_grad), (whole.tolist(), False))
        (whole.sum() + 10 * front.sum()).backward()
        self.assertEqual((a.grad.tolist(), b.grad.tolist()), ([55, 0, 0, 1], [22, 132]))

    def test_a_write_through_a_view_that_had_to_be_copied(self):
        weight = kinema.nn.Conv2d(2, 3, 2).weight
        kinema.nn.init.constant_(weight.data.view(3, -1), 7)
        self.assert_same(weight, np.full((3, 2, 2, 2), 7))

    def test_what_is_absent_names_the_nearest_thing(self):
        for owner, name, advice in (
            (kinema, "polar", "no complex numbers"),
            (kinema.nn, "Conv2D", "nearest: Conv2d"),
            (kinema.ones(1), "cummax", "nearest: .*cumsum"),
        ):
            with self.assertRaisesRegex(AttributeError, advice):
                getattr(owner, name)

    def test_errors_are_exceptions(self):
        with self.refused(r"shapes \[2\] and \[3\] do not broadcast"):
            kinema.zeros(2) + kinema.zeros(3)
        with self.refused("at most 8"):
            kinema.zeros([1] * 9)
        with self.assertRaises(kinema.OutOfMemoryError):
            kinema.empty(2**60)
        with self.assertRaisesRegex(TypeError, "kinema.tensor converts"):
            kinema.zeros(2) + np.zeros(2)
        with self.assertRaises(TypeError):
            kinema.cat([kinema.zeros(2), None])


if __name__ == "__main__":
    unittest.main()
