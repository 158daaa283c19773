"""The same code, run by PyTorch and by Kinema: layers, optimisers and schedules."""

import unittest

import einops
import kinema
import numpy as np
import torch
from support import Test

# Each makes a layer, and calls it on x [2, 6, 8].
LAYERS = [
    ("MultiheadAttention(8, 2, batch_first=True)", "m(x, x, x, attn_mask=lib.ones(6, 6).triu(1).bool())"),
    ("MultiheadAttention(8, 2, kdim=4, vdim=4)", "m(x, x[..., :4], x[..., 4:], x[..., 0].T * 2, False)[0]"),
    ("TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, 0, 'gelu', batch_first=True), 2)", "m(x)"),
    ("TransformerDecoder(nn.TransformerDecoderLayer(8, 2, 16, 0, norm_first=True), 2)", "m(x, x.flip(2))"),
    ("GRU(8, 5, 2, bidirectional=True, batch_first=True)", "m(x)"),
    ("LSTM(8, 5, 2)", "(m(x)[0], *m(x)[1])"),
    ("LSTMCell(8, 5)", "m(x[0], m(x[1]))"),
    ("Conv1d(6, 4, 3, padding=2, dilation=2, groups=2, padding_mode='reflect')", "m(x)"),
    ("Sequential(nn.InstanceNorm1d(6, affine=True), nn.PReLU(6), nn.ReLU(inplace=True), nn.AvgPool1d(3, 2))", "m(x)"),
    ("Sequential(nn.BatchNorm1d(6, momentum=None), nn.Upsample(scale_factor=2), nn.Flatten())", "(m(x), m.eval()(x))"),
    ("Linear(8, 8)", "nn.functional.grid_sample(m(x)[None], nn.functional.affine_grid(x[:1, :2, :3], (1, 2, 3, 4)))"),
    (
        "Linear(8, 8)",
        "einops.reduce(einops.repeat(m(x), 'b n (h d) -> b r h n d', r=3, h=2), 'b r h n d -> (h r) b', 'max')",
    ),
    ("utils.weight_norm(nn.Conv1d(6, 4, 3))", "m(x)"),
    ("utils.spectral_norm(nn.Conv1d(6, 4, 3))", "(m(x), m(x))"),
    ("Sequential(nn.Unfold(3, padding=1), nn.Linear(48, 12), nn.Fold((6, 8), 3, 1, 1, 2))", "m(x)"),
    ("Linear(8, 8)", "(m(x).quantile(lib.tensor([0.2, 1]), 1, True), *x.tensor_split(4, 1), x.nanmean(0))"),
    ("Linear(8, 6)", "lib.linalg.solve(m(x) + 4 * lib.eye(6), x)"),
]
SCHEDULES = [
    "StepLR(o, 2)",
    "MultiStepLR(o, [1, 4])",
    "PolynomialLR(o, 4, 2)",
    "CosineAnnealingWarmRestarts(o, 2, 2, 0.01)",
    "SequentialLR(o, [s.LinearLR(o, 0.1, total_iters=3), s.CosineAnnealingLR(o, 5)], [3])",
]
OPTIMISERS = [
    "AdamW(groups, 0.1, (0.8, 0.9))",
    "Adam(groups, 0.1, weight_decay=0.3)",
    "SGD(groups, 0.1, 0.9)",
    "SGD(groups, 0.1, 0.5, nesterov=True)",
]


class Port(Test):
    def test_layers(self):
        array = np.random.default_rng(0).standard_normal((2, 6, 8), np.float32)
        for make, call in LAYERS:
            with self.subTest(make):
                models = [eval(f"nn.{make}", {"nn": lib.nn}) for lib in (torch, kinema)]
                models[1].load_state_dict(models[0].state_dict())
                results = []
                for lib, model in zip((torch, kinema), models, strict=True):
                    x = lib.tensor(array, requires_grad=True)
                    outputs = eval(call, {"einops": einops, "lib": lib, "nn": lib.nn, "m": model, "x": x})
                    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
                    sum(y.sin().sum() for y in outputs).backward()
                    results.append(
                        [y.detach().numpy() for y in (*outputs, x.grad, *(p.grad for p in model.parameters()))]
                    )
                for want, got in zip(*results, strict=True):
                    self.assert_close(got, want, 1e-4)

    def test_optimisers_and_schedules(self):
        def train(lib, optimiser, schedule):
            a, b = (lib.nn.Parameter(lib.linspace(-1, end, 6).view(2, 3).clone()) for end in (1, 2))
            groups = [{"params": [a]}, {"params": [b], "lr": 0.03, "weight_decay": 0.5}]
            optimizer = eval(f"optim.{optimiser}", {"optim": lib.optim, "groups": groups})
            scheduler = eval(f"s.{schedule}", {"s": lib.optim.lr_scheduler, "o": optimizer})
            for _ in range(7):
                optimizer.zero_grad()
                (a * b).cos().sum().backward()
                lib.nn.utils.clip_grad_norm_([a, b], 1.5)
                optimizer.step()
                scheduler.step()
            return lib.cat([a, b]).detach().numpy()

        for case in [(OPTIMISERS[0], each) for each in SCHEDULES] + [(each, SCHEDULES[0]) for each in OPTIMISERS]:
            with self.subTest(case):
                self.assert_close(train(kinema, *case), train(torch, *case))


if __name__ == "__main__":
    unittest.main()
