"""Beside PyTorch: shared memory, the layers under its weights, kinema.torch, and the judge of `./run conformance`."""

import tempfile
import unittest
from pathlib import Path

import kinema
import kinema.torch
import torch
from conformance.__main__ import checks_of
from conformance.ops import Op
from support import Test
from torch.testing._internal.common_methods_invocations import op_db

LAYERS = [
    ("Linear", (5, 3), (2, 5)),
    ("Conv1d", (4, 6, 3, 2, 1), (2, 4, 9)),
    ("Conv2d", (4, 6, 3, 1, "same", 2, 2), (2, 4, 6, 6)),
    ("Conv3d", (2, 3, (1, 2, 3)), (2, 2, 3, 4, 5)),
    ("ConvTranspose1d", (4, 2, 3, 2, 1, 1, 2), (2, 4, 5)),
    ("ConvTranspose2d", (3, 2, 4, 2, 1), (2, 3, 4, 4)),
    ("ConvTranspose3d", (2, 2, 2), (1, 2, 2, 3, 3)),
    ("LayerNorm", ((4, 5),), (3, 4, 5)),
    ("RMSNorm", (5,), (3, 5)),
    ("GroupNorm", (2, 4), (3, 4, 5)),
    ("BatchNorm1d", (4,), (6, 4)),
    ("BatchNorm2d", (4,), (3, 4, 2, 2)),
    ("BatchNorm3d", (2,), (3, 2, 2, 2, 2)),
]


class BesidePyTorch(Test):
    def setUp(self):
        super().setUp()
        torch.manual_seed(0)

    def test_bfloat16_is_shared_both_ways(self):
        theirs = torch.zeros(3, 2, dtype=torch.bfloat16)
        ours = kinema.from_dlpack(theirs.T)
        ours[1] = 1.5
        torch.from_dlpack(ours)[0, 0] = 2
        self.assertEqual(theirs.tolist(), [[2, 1.5], [0, 1.5], [0, 1.5]])

    def test_layers_load_its_files_and_train_alike(self):
        for name, arguments, shape in LAYERS:
            with self.subTest(name), tempfile.TemporaryDirectory() as folder:
                theirs, ours = (getattr(library.nn, name)(*arguments) for library in (torch, kinema))
                torch.save(theirs.state_dict(), Path(folder, "layer.pt"))
                ours.load_state_dict(kinema.load(Path(folder, "layer.pt")))
                optimizers = torch.optim.AdamW(theirs.parameters(), 0.1), kinema.optim.AdamW(ours.parameters(), 0.1)
                for _ in range(3):
                    x = torch.randn(shape)
                    theirs(x).sin().sum().backward()
                    ours(kinema.from_dlpack(x)).sin().sum().backward()
                    for optimizer in optimizers:
                        optimizer.step()
                        optimizer.zero_grad()
                for key, tensor in theirs.state_dict().items():
                    self.assert_close(ours.state_dict()[key], tensor.numpy(), 1e-4)
                self.assert_close(ours.eval()(kinema.from_dlpack(x)), theirs.eval()(x).detach().numpy(), 1e-4)

    def test_attention_in_its_autograd(self):
        qkv = torch.randn(2, 9, 3, 4, 16, requires_grad=True)
        q, k, v = qkv.permute(2, 0, 3, 1, 4)
        valid = torch.arange(9) < torch.tensor([[9], [5]])
        mask = valid[:, None, None] & torch.ones(9, 9, dtype=torch.bool).tril()
        got = kinema.torch.attention(q, k, v, key_valid=valid, is_causal=True)
        want = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)
        torch.testing.assert_close(got, want)
        torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), qkv, retain_graph=True) for y in (got, want)))
        qkv.detach().add_(1)
        with self.assertRaisesRegex(RuntimeError, "modified"):
            got.sum().backward()

    def test_the_codebook_in_its_autograd(self):
        theirs, ours = kinema.torch.Codebook(8, 4), kinema.nn.Codebook(8, 4)
        z = torch.randn(5, 6, 4, requires_grad=True)
        kinema.manual_seed(1)
        vectors, codes = theirs(z)
        kinema.manual_seed(1)
        self.assert_same(ours(kinema.tensor(z.detach()))[1], codes.numpy())
        self.assertGreater(float(theirs.N.sum()), 0)
        for name, buffer in theirs.state_dict().items():
            self.assert_same(ours.state_dict()[name], buffer.numpy())
        (3 * vectors).sum().backward()
        self.assertTrue((z.grad == 3).all())


class Conformance(unittest.TestCase):
    def test_planted_faults_are_found(self):
        (info,) = (info for info in op_db if info.full_name == "tanh")
        planted = {
            "values": lambda x: x.tanh() * 1.0001,
            "gradients": lambda x: x.tanh().detach() + (x - x.detach()),
        }
        for kind, function in planted.items():
            with self.subTest(kind):
                checks = [check for check in checks_of(Op("tanh", function), info) if check[0] == kind]
                self.assertTrue(any(check() for _, sample, check in checks if sample.input.dtype == torch.float32))
        (info,) = (info for info in op_db if info.full_name == "narrow")
        errors = [check() for kind, _, check in checks_of(Op("narrow", lambda x, *_: x), info) if kind == "errors"]
        self.assertTrue(errors and all(errors))


if __name__ == "__main__":
    unittest.main()
