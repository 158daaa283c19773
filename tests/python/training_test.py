"""Autograd, precision, modules, the optimiser and files."""

import copy
import os
import signal
import sys
import tempfile
import threading
import unittest
from pathlib import Path

import kinema
import numpy as np
from kinema import nn
from kinema.nn import functional as F
from support import Test, values


def network():
    return nn.Sequential(nn.Conv1d(2, 4, 3, padding=1), nn.BatchNorm1d(4), nn.ReLU(), nn.Dropout(0.1), nn.Linear(5, 1))


def train(model, optimizer, steps):
    for _ in range(steps):
        x = kinema.randn(8, 2, 5)
        F.mse_loss(model(x).mean(1), x.mean((1, 2))[:, None]).backward()
        optimizer.step()


class Autograd(Test):
    def test_backward_adds_up_and_grad_touches_nothing(self):
        x, unused = kinema.tensor([1.0, 2.0], requires_grad=True), kinema.ones(1, requires_grad=True)
        dx, none = kinema.autograd.grad((x**3).sum(), [x, unused])
        self.assertEqual((dx.tolist(), none, x.grad), ([3, 12], None, None))
        for _ in range(2):
            (x * x).backward(kinema.tensor([1.0, 10.0]))
        self.assert_same(x.grad, [4, 80])

    def test_a_function_with_its_own_gradient_and_a_hook(self):
        class Scaled(kinema.autograd.Function):
            @staticmethod
            def forward(ctx, x, factor):
                ctx.save_for_backward(x)
                ctx.factor = factor
                return x * x, x.argmax(), x + 1

            @staticmethod
            def backward(ctx, upstream, _, unused):
                return ctx.factor * upstream * ctx.saved_tensors[0] + unused, None

        x = kinema.tensor([1.0, 2.0], requires_grad=True)
        y = Scaled.apply(x, 10)[0]
        loss = y.sum()
        y.register_hook(lambda gradient: -gradient)
        y.register_hook(lambda gradient: 0 * gradient).remove()
        loss.backward(retain_graph=True)
        self.assert_same(x.grad, [-10, -20])
        x.data.zero_()
        with self.refused("changed in place"):
            loss.backward()

    def test_checkpointing_and_compiling_change_no_result(self):
        def run(wrap, compile):
            kinema.manual_seed(2)
            model, calls = network(), []
            model[0].register_forward_hook(lambda *_: calls.append(1))
            optimizer = kinema.optim.AdamW(model.parameters(), eps=1e-3)
            schedule = kinema.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

            @compile
            def step(x):
                wrap(model, x).square().mean().backward()
                optimizer.step()

            for _ in range(6):
                step(kinema.randn(8, 2, 5))
                schedule.step()
            return kinema.cat([value.flatten() for value in model.state_dict().values()]), len(calls)

        plans = []
        want, calls = run(nn.Module.__call__, lambda f: f)
        recomputed, more_calls = run(kinema.utils.checkpoint.checkpoint, lambda f: f)
        self.assert_same(recomputed, want)
        self.assertEqual(more_calls, 2 * calls)
        self.assert_close(run(nn.Module.__call__, kinema.compile(show_plan=plans.append))[0], want)
        self.assertIn(len(plans), range(1, 6))  # a new rate needs no new plan

    def test_scopes_nest_end_with_an_error_and_belong_to_their_thread(self):
        x = kinema.ones(2, 2, requires_grad=True)
        seen = []

        def look():
            seen.append(((x @ x).dtype.name, (x @ x).requires_grad))

        with self.assertRaises(ZeroDivisionError), kinema.precision("bf16"), kinema.no_grad():
            with kinema.precision("fp32"):
                look()
            look()
            other = threading.Thread(target=look)
            other.start()
            other.join()
            raise ZeroDivisionError
        look()
        self.assertEqual(seen, [("float32", False), ("bfloat16", False), ("float32", True), ("float32", True)])

    def test_backward_lets_other_threads_run_and_ends_at_ctrl_c(self):
        x = y = kinema.ones(1, requires_grad=True)
        for _ in range(20_000):  # free to make, but backward writes and reads 16 MB for each
            y = y.expand(4_000_000)[:1]
        started = threading.Event()
        presser = threading.Thread(target=lambda: started.wait() and os.kill(os.getpid(), signal.SIGINT))
        self.addCleanup(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        self.addCleanup(sys.setswitchinterval, sys.getswitchinterval())
        presser.start()
        sys.setswitchinterval(1000)  # so that it runs only once this thread gives up the GIL
        with self.assertRaises(KeyboardInterrupt):
            started.set()
            y.backward()
        presser.join()
        self.assertIsNone(x.grad)
        with self.refused("freed by an earlier pass"):  # it had begun
            y.backward()
        self.assertTrue((x * 2).requires_grad)


class Optimiser(Test):
    def test_steps_follow_the_formula_with_clipping_and_a_new_rate(self):
        weight = nn.Parameter(kinema.randn(3, 2))
        optimizer = kinema.optim.AdamW([weight], betas=(0.8, 0.9), weight_decay=0.5, max_norm=1)
        want, first, second = values(weight), 0, 0
        for t, optimizer.lr in enumerate([0.1, 0.02, 0.05], 1):
            (weight * weight).sum().backward()
            norm = np.linalg.norm(2 * want)
            self.assert_close(optimizer.step(), norm)
            gradient = 2 * want / max(norm, 1)
            first, second = 0.8 * first + 0.2 * gradient, 0.9 * second + 0.1 * gradient**2
            want = want - optimizer.lr * (0.5 * want + first / (1 - 0.8**t) / (np.sqrt(second / (1 - 0.9**t)) + 1e-8))
            self.assert_close(weight, want)
            self.assertIsNone(weight.grad)

    def test_training_resumes_from_files_to_the_same_bits(self):
        model, twin = network(), network()
        optimizer, twin_optimizer = (kinema.optim.AdamW(each.parameters(), lr=0.01) for each in (model, twin))
        train(model, optimizer, 3)
        with tempfile.TemporaryDirectory() as folder:
            for saved, loaded in (model, twin), (optimizer, twin_optimizer):
                kinema.save(saved.state_dict(), Path(folder, "state.safetensors"))
                loaded.load_state_dict(kinema.load(Path(folder, "state.safetensors")))
        for pair in (model, optimizer), (twin, twin_optimizer):
            kinema.manual_seed(1)
            train(*pair, 3)
        self.assertEqual(model.state_dict()["1.num_batches_tracked"].item(), 6)
        for name, tensor in model.state_dict().items():
            self.assert_same(twin.state_dict()[name], tensor)

    def test_a_refused_load_and_one_of_its_own_state_change_nothing(self):
        model = network()
        optimizer = kinema.optim.AdamW(model.parameters())
        train(model, optimizer, 2)
        for holder, name in (optimizer, "4.exp_avg"), (model, "4.weight"):
            before = copy.deepcopy(holder.state_dict())
            with self.refused(name):
                holder.load_state_dict({key: 0 * value for key, value in before.items()} | {name: kinema.zeros(7)})
            holder.load_state_dict(holder.state_dict())
            for key, value in holder.state_dict().items():
                self.assert_same(value, before[key])

    def test_a_frozen_parameter_can_be_trained_later(self):
        weight = nn.Parameter(kinema.ones(1), requires_grad=False)
        optimizer = kinema.optim.AdamW([weight], lr=0.5, weight_decay=0)
        optimizer.step()
        self.assertEqual((weight.requires_grad, weight.item()), (False, 1))
        weight.requires_grad_().sum().backward()
        optimizer.step()
        self.assert_close(weight, [0.5])

    def test_moving_parameters_leaves_no_array_dangling_and_no_optimiser_idle(self):
        weight = nn.Parameter(kinema.ones(1 << 22))
        array = weight.detach().numpy()
        first = kinema.optim.AdamW([weight])
        kinema.optim.AdamW([weight])
        self.assertEqual(array.sum(), 1 << 22)
        with self.refused("another optimiser"):
            first.step()


class Layers(Test):
    def test_names_and_tied_weights(self):
        model = nn.Module()
        model.table, model.blocks = nn.Embedding(5, 3), nn.ModuleList([nn.LayerNorm(3), nn.Linear(3, 5, bias=False)])
        model.blocks[1].weight = model.table.weight
        names = ["table.weight", "blocks.0.weight", "blocks.0.bias"]
        self.assertEqual([name for name, _ in model.named_parameters()], names)
        self.assertEqual(list(model.state_dict()), [*names, "blocks.1.weight"])

    def test_a_module_changes_its_type_but_keeps_its_counts(self):
        model = network().to(kinema.bfloat16)
        self.assertEqual({x.dtype.name for x in model.state_dict().values()}, {"bfloat16", "int64"})
        model(kinema.randn(3, 2, 5).bfloat16()).sum().backward()
        self.assertEqual(model[0].weight.grad.dtype, kinema.bfloat16)

    def test_nested_values_are_saved_and_loaded(self):
        saved = {"model": {"weight": kinema.ones(2)}, "step": 3, "history": [(0.5, None, "text", True)]}
        with tempfile.TemporaryDirectory() as folder:
            kinema.save(saved, Path(folder, "all.pt"))
            kinema.save(kinema.arange(3), Path(folder, "one.pt"))
            self.assertEqual(repr(kinema.load(Path(folder, "all.pt"))), repr(saved))
            self.assertEqual(list(kinema.load_weights(Path(folder, "all.pt"))), ["weight"])
            self.assertEqual(kinema.load(Path(folder, "one.pt")).tolist(), [0, 1, 2])
            with self.refused("state_dict"):
                kinema.save({"model": network()}, Path(folder, "all.pt"))

    def test_the_codebook_finds_clusters_and_rests_in_evaluation(self):
        centres = kinema.tensor([[5.0, 0.0], [-5.0, 0.0], [0.0, 5.0]])
        codebook = nn.Codebook(16, 2, decay=0.8)
        for _ in range(20):
            codebook(centres + 0.1 * kinema.randn(50, 3, 2))
        before, z = codebook.embeddings.clone(), centres.clone().requires_grad_()
        vectors, codes = codebook.eval()(z)
        self.assertLess(float((vectors - centres).abs().amax()), 0.3)
        self.assert_same(codes, ((centres[:, None] - before) ** 2).sum(2).argmin(1))
        self.assert_same(codebook.embeddings, before)
        self.assert_same(kinema.autograd.grad(vectors, z, centres)[0], centres)


if __name__ == "__main__":
    unittest.main()
