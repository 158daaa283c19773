"""The module finds the CUDA back end, which does what the CPU does."""

import copy
import unittest

import kinema
import numpy as np
from kinema import nn
from kinema.nn import functional as F
from support import Test


class Cuda(Test):
    def test_a_training_step_matches_the_cpu(self):
        first = nn.Sequential(nn.Embedding(7, 8), nn.LayerNorm(8), nn.Dropout(0.2), nn.Linear(8, 8))
        weights = {}
        for device in "cpu", "cuda":
            kinema.manual_seed(1)
            model, tokens = copy.deepcopy(first).to(device), kinema.tensor([[1, 4, 6, 0]], device=device)
            optimizer = kinema.optim.AdamW(model.parameters(), lr=0.1, eps=1e-3)
            x = model(tokens)
            F.cross_entropy(
                F.scaled_dot_product_attention(x, x, x, is_causal=True)[0, ::2], tokens[0, [1, 2]]
            ).backward()
            self.assertEqual(optimizer.step().device, device)
            weights[device] = model.state_dict()
        for name, weight in weights["cpu"].items():
            self.assert_close(weights["cuda"][name], weight, 1e-4)

    def test_device_memory_is_shared_through_dlpack(self):
        x = kinema.arange(6.0, device="cuda").reshape(2, 3)
        view = kinema.from_dlpack(x.T)
        self.assertEqual((view.device, view.data_ptr(), view.stride()), ("cuda", x.data_ptr(), (1, 3)))
        view[1] = 9
        self.assert_same(x, [[0, 9, 2], [3, 9, 5]])
        x.__dlpack__(stream=1)  # as a consumer on the default stream asks
        del x, view
        self.assert_same(kinema.ones(6, device="cuda"), np.ones(6))
        with self.refused("cpu"):
            kinema.ones(1, device="cuda").numpy()


if __name__ == "__main__":
    unittest.main()
