"""What PyTorch's programs count on beyond single ops: who shares memory, and what a state holds.

The expected values are PyTorch's.
"""

import copy
import tempfile
import unittest
from pathlib import Path

import kinema
from kinema import nn
from kinema.optim import SGD, AdamW, lr_scheduler
from support import Test


def ones():
    return nn.Parameter(kinema.ones(2))


def filters():
    layer = nn.Conv2d(2, 2, 2, bias=False)
    nn.init.ones_(layer.weight)
    return layer


def through_a_file(state, name):
    with tempfile.TemporaryDirectory() as folder:
        kinema.save(tensors=state, path=Path(folder, name))
        return kinema.load(path=Path(folder, name))


class Memory(Test):
    def test_a_write_through_data_gives_values_and_no_gradient(self):
        h = 3 * ones()
        for target in kinema.ones(2), ones():
            was_trained = target.requires_grad
            optimizer = SGD([target], lr=1) if was_trained else None
            target.data.mul_(0.5).add_(h, alpha=0.5).mul_(2)
            target.data[:1].copy_(h[:1])
            self.assertEqual((target.tolist(), target.requires_grad, target.is_leaf), ([3, 4], was_trained, True))
        target.sum().backward()
        target.grad.add_(target)
        optimizer.step()
        self.assert_same(target, [-1, -1])

    def test_a_detached_tensor_and_its_source_have_graphs_of_their_own(self):
        x, source = ones(), kinema.ones(2)
        detached = source.detach()
        source += x
        self.assertEqual((detached.tolist(), detached.requires_grad), ([2, 2], False))
        detached *= x
        detached[0] = 5 * x[1]
        self.assert_same(source, [5, 2])
        self.assert_same(kinema.autograd.grad(detached.sum(), x)[0], [0, 7])
        self.assert_same(kinema.autograd.grad(source.sum(), x)[0], [1, 1])

    def test_assigning_data_leaves_the_old_values_to_those_who_hold_them(self):
        a, b = ones(), nn.Parameter(kinema.zeros(2))
        optimizer = SGD([a, b], lr=1)
        backup = a.data
        a.data = kinema.full((2,), 7.0)
        self.assert_same(a, [7, 7])
        a.data = backup
        a.data, b.data = b.data, a.data
        a.data += 3
        a.detach().data = kinema.zeros(2)
        (a + b).sum().backward()
        optimizer.step()
        self.assertEqual((a.tolist(), b.tolist()), ([2, 2], [0, 0]))

    def test_a_conversion_that_changes_nothing_is_the_tensor_itself(self):
        p = ones()
        for same in p.to("cpu"), p.float(), p.contiguous(), p.cpu(), p.to(p):
            self.assertIs(same, p)
        self.assertIsNot(p.to("cpu", copy=True), p)

    def test_writes_reach_channels_last_tensors(self):
        weight = filters().weight
        weight.data.view(2, -1)[0] = 0
        self.assert_same(weight.sum((1, 2, 3)), [0, 8])
        weight.data.flatten(1)[:, :4].add_(1)
        self.assert_same(weight.sum((2, 3)), [[4, 0], [8, 4]])
        weight.reshape(-1).data.zero_()
        self.assert_same(weight.sum(), 0)

        x = kinema.ones(1, 2, 3, 3, requires_grad=True)
        y = filters()(x)
        y.view(1, -1)[:, :3] = 0
        self.assert_same(y.flatten(), [0, 0, 0, 8, 8, 8, 8, 8])
        self.assert_same(kinema.autograd.grad(y.sum(), x)[0].sum(), 40)

        image = kinema.ones(1, 2, 2, 3)
        image.permute(0, 3, 1, 2).flatten().zero_()  # a copy in PyTorch too
        self.assert_same(image.sum(), 12)

    def test_a_copied_view_does_not_undo_a_later_write(self):
        weight = filters().weight
        view = weight.data.view(-1)
        view.add_(1).add_(1)
        weight.data.mul_(2)
        with self.refused("Take the view again"):
            view.add_(1)
        self.assert_same(weight.sum(), 96)

    def test_a_kept_gradient_stays(self):
        for clear in SGD.zero_grad, SGD.step:
            a, b = ones(), ones()
            optimizer = SGD([a, b], momentum=0.9, weight_decay=1)
            (a + 2 * b).sum().backward()
            kept = a.grad, b.grad[1:]
            clear(optimizer)
            (5 * (a + b)).sum().backward()
            self.assertEqual([x.tolist() for x in (*kept, a.grad)], [[1, 1], [2], [5, 5]])


class Optimisers(Test):
    def test_zero_grad_reaches_a_frozen_parameter(self):
        layer = nn.Linear(1, 1)
        optimizer, before = SGD(layer.parameters(), lr=1), layer.bias.clone()
        for holder in optimizer, layer:
            layer.requires_grad_()(kinema.ones(1)).sum().backward()
            layer.requires_grad_(False)
            self.assert_same(layer.bias.grad, [1])
            holder.zero_grad()
            optimizer.step()
            self.assert_same(layer.bias, before)

    def test_the_state_has_the_rates_but_need_not(self):
        saved, loaded = (AdamW([{"params": [ones()]}, {"params": [ones()]}], lr=0.5) for _ in range(2))
        saved.param_groups[1]["lr"] = 0.001
        state = through_a_file(saved.state_dict(), "state.safetensors")
        loaded.load_state_dict({name: value for name, value in state.items() if name[0].isdigit()})
        self.assertEqual([group["lr"] for group in loaded.param_groups], [0.5, 0.5])
        loaded.load_state_dict(state)
        self.assertEqual([group["lr"] for group in loaded.param_groups], [0.5, 0.001])

    def test_a_subclass_has_a_state(self):
        a, b = ones(), ones()
        saved, loaded = kinema.optim.Optimizer([a], {"lr": 0.1}), kinema.optim.Optimizer([b], {"lr": 1})
        saved.state[a].update(step=3, sum=kinema.ones(2))
        loaded.load_state_dict(through_a_file(saved.state_dict(), "state.pt"))
        self.assertEqual((loaded.lr, loaded.state[b]["step"], loaded.state[b]["sum"].tolist()), (0.1, 3, [1, 1]))
        self.assertIs(loaded.param_groups[0]["params"][0], b)

    def test_what_it_would_ignore_is_refused(self):
        for option in "maximize", "amsgrad", "dampening":
            with self.refused(option):
                SGD([{"params": [ones()], option: True}])
            optimizer = SGD([{"params": [ones()], option: False}])
            optimizer.param_groups[0][option] = True
            with self.refused(option):
                optimizer.step()
        optimizer = SGD([ones()])
        optimizer.param_groups[0]["params"].append(ones())
        with self.refused("add_param_group"):
            optimizer.step()

    def test_schedulers_chain_follow_a_rate_set_by_hand_and_resume(self):
        def make():
            optimizer = SGD([ones()], lr=1)
            return optimizer, lr_scheduler.LinearLR(optimizer, 0.5, total_iters=2), lr_scheduler.StepLR(optimizer, 2)

        def run(optimizer, *schedulers):
            for scheduler in schedulers:
                scheduler.step()
            return optimizer.lr

        first, second = make(), make()
        self.assert_close([first[0].lr, run(*first), run(*first)], [0.5, 0.75, 0.1])
        first[0].lr = 3
        for saved, loaded in zip(first, second, strict=True):
            loaded.load_state_dict(through_a_file(saved.state_dict(), "state.pt"))
        self.assert_close([run(*second), run(*second)], [3, 0.3])


class Modules(Test):
    def test_parts_have_a_say_in_the_state(self):
        class Part(nn.Linear):
            def state_dict(self, *args, **kwargs):
                state = super().state_dict(*args, **kwargs)
                del state["0.bias"]
                return state

            def get_extra_state(self):
                return {"calls": 3}

            def set_extra_state(self, state):
                self.calls = state["calls"]

        model = nn.Sequential(Part(1, 1))
        self.assertEqual(list(model.state_dict()), ["0.weight", "0._extra_state"])
        self.assertEqual(model.load_state_dict(model.state_dict(), strict=False), (["0.bias"], []))
        self.assertEqual(model[0].calls, 3)

    def test_a_parameter_can_be_a_buffer(self):
        model = nn.Module()
        model.register_buffer("z", ones())
        for each in model, copy.deepcopy(model):
            self.assertEqual((list(each.parameters()), list(each.state_dict())), ([], ["z"]))

    def test_a_compiled_module_can_be_copied(self):
        model, x = kinema.compile(nn.Linear(2, 1, bias=False)), kinema.ones(2)
        before = model(x)
        twin = copy.deepcopy(model)
        twin.weight.data.zero_()
        self.assertEqual((twin(x).item(), model(x).item()), (0, before.item()))

    def test_attention_refuses_masks_that_it_would_misread(self):
        layer, x = nn.MultiheadAttention(4, 2, batch_first=True), kinema.ones(2, 3, 4)
        for name, shape in {"key_padding_mask": (2, 3), "attn_mask": (3, 3)}.items():
            with self.refused(f"{name} must be bool"):
                layer(x, x, x, **{name: kinema.zeros(shape).long()})
            with self.refused(f"{name} is .* expected"):
                layer(x, x, x, **{name: kinema.zeros(shape[0], 1).bool()})


class Draws(Test):
    def test_defaults(self):
        self.assert_close(kinema.zeros(4000).bernoulli_().mean(), 0.5, 0.03)
        kinema.manual_seed(0)
        self.assertFalse(kinema.rand(4, generator=kinema.Generator()).equal(kinema.rand(4)))


if __name__ == "__main__":
    unittest.main()
