"""kinema.torch on a GPU that is not the current one. PyTorch cannot run in the simulator, so it has a stand-in here."""

import contextlib
import ctypes
import importlib
import sys
import unittest
from types import SimpleNamespace

import kinema
import numpy as np
from kinema import nn
from support import Test

CUDA = ctypes.CDLL(None)


def current_device():
    index = ctypes.c_int()
    CUDA.cudaGetDevice(ctypes.byref(index))
    return index.value


@contextlib.contextmanager
def device(index):
    before = current_device()
    CUDA.cudaSetDevice(index)
    yield
    CUDA.cudaSetDevice(before)


class Tensor:
    """On GPU 1. Like PyTorch's, it is exported only while that is current."""

    def __init__(self, array):
        with device(1):
            self.memory = kinema.from_dlpack(array)

    def detach(self):
        return self

    def __dlpack_device__(self):
        return self.memory.__dlpack_device__()

    def __dlpack__(self, **options):
        if current_device() != 1:
            raise BufferError("the tensor's GPU is not the current one")
        return self.memory.__dlpack__(**options)


class Function:
    saved_tensors = ()

    @classmethod
    def apply(cls, *arguments):
        Function.latest = cls()
        return cls.forward(Function.latest, *arguments)

    def save_for_backward(self, *_):
        pass

    mark_non_differentiable = save_for_backward


sys.modules["torch"] = SimpleNamespace(
    Tensor=Tensor,
    from_dlpack=Tensor,
    autograd=SimpleNamespace(Function=Function),
    cuda=SimpleNamespace(device_of=lambda _: device(1)),
    nn=SimpleNamespace(Module=object),
)
sys.modules["torch.autograd.function"] = SimpleNamespace(once_differentiable=lambda backward: backward)
bridge = importlib.import_module("kinema.torch")


def theirs(values, dtype=None):
    with device(1):
        return Tensor(kinema.tensor(values, dtype, "cuda:1"))


class SecondGpu(Test):
    def assert_holds(self, tensor, values):
        self.assertEqual(current_device(), 0)
        with device(1):
            self.assert_close(tensor.memory, values, 1e-5)

    def test_attention_and_its_backward(self):
        values = np.linspace(-1, 1, 24, dtype=np.float32).reshape(1, 1, 3, 8)
        x, valid = theirs(values), theirs([[True, False, False]])
        self.assert_holds(bridge.attention(x, x, x, key_valid=valid), values[:, :, [0, 0, 0]])
        gradients = Function.latest.backward(Function.latest, theirs(np.ones_like(values)))
        self.assert_holds(gradients[2], np.ones_like(values) * [[3], [0], [0]])
        del Function.latest, gradients, x, valid
        self.assertEqual(current_device(), 0, "freeing shared memory selected its GPU")

    def test_the_codebook(self):
        state = nn.Codebook(4, 8).state_dict()
        buffers = [(name, theirs(buffer)) for name, buffer in state.items()]
        module = SimpleNamespace(named_buffers=lambda: buffers, decay=0.99, reset_on_restart=False, training=False)
        wanted = state["embeddings"].numpy()[[2, 0]]
        self.assert_holds(bridge.Codebook.forward(module, theirs(wanted))[0], wanted)

    def test_from_dlpack(self):
        self.assertEqual(kinema.from_dlpack(theirs([1.0])).device, "cuda:1")
        self.assertEqual(current_device(), 0)


if __name__ == "__main__":
    unittest.main()
