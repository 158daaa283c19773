"""PyTorch's eager op for each of kinema-bench's cases, found by the case's name, and timed in the same way."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .dcae import mean_to, repeat_to
from .layers import Policy, SigmoidGelu, apply, attend, frequencies, rotate
from .recipe import Config
from .timing import seconds_for
from .videogpt import Mask

Op = Callable[..., Tensor]


def sizes_in(name: str) -> list[list[int]]:
    return [[int(size) for size in sizes.split("x")] for sizes in re.findall(r"\d+(?:x\d+)*", name)]


def attention(name: str, device: torch.device) -> Op | None:
    (_, group, heads), (_, keys), (size, *_), *rest = sizes_in(name)
    dropout, rates, sparse = 0.1 if "dropout" in name else 0, frequencies(size // 2, device), None
    if "block" in name:
        if "decode" in name or "padded" in name or keys < 4096:
            return None  # the pattern is then not VideoGPT's
        c = Config(attn_type="sparse", block=rest[0][0], num_local_blocks=4)
        sparse = Mask(c, (keys // 1024, 1024)).to(device)

    def op(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
        q, k, v, causal = q.flatten(2), k.flatten(2), v.flatten(2), "causal" in name
        if "decode" in name:
            seen = rest[-1][0] + 1 if causal else keys
            return attend(q[:, :1].detach(), k[:, :seen].detach(), v[:, :seen].detach(), group * heads)
        if "rotary" in name:
            q, k = rotate(q, rates), rotate(k, rates)
        if sparse is not None:
            return sparse(q, k, v, group * heads, dropout)
        if mask is not None:
            mask = mask[:, None, None]
            mask, causal = mask.expand(-1, 1, q.shape[1], -1).tril() if causal else mask, False
        return attend(q, k, v, group * heads, mask=mask, causal=causal, dropout=dropout)

    return op


def convolution(name: str) -> Op:
    _, _, kernel, stride = sizes_in(name)
    run = getattr(F, f"conv{'_transpose' if 'transposed' in name else ''}{len(kernel)}d")
    padding = [max(k - s, 0) // 2 for k, s in zip(kernel, stride, strict=True)]
    if list(kernel) == [3, 3, 3] and sizes_in(name)[0][2] == 1:  # one frame meets only the filter's middle slice
        return lambda x, weight, bias: F.conv2d(x[:, :, 0], weight[:, :, 1], bias, stride[1:], padding[1:])
    return lambda x, weight, bias: run(x, weight, bias, stride, padding)


def linear_attention(x: Tensor) -> Tensor:
    q, k, v = x.transpose(1, 2).unbind(3)
    mixed = (q.relu() @ (k.relu().mT @ F.pad(v, (0, 1), value=1))).float()
    return mixed[..., :-1] / (mixed[..., -1:] + 1e-15)


def gated(gate: Op, x: Tensor) -> Tensor:
    value, opening = x.chunk(2, -1)
    return value * gate(opening)


def skin(weights: Tensor, points: Tensor, transforms: Tensor) -> Tensor:
    with torch.autocast(points.device.type, enabled=False):
        return apply((weights @ transforms.flatten(-2)).unflatten(-1, (3, 4)), F.pad(points, (0, 1), value=1))


def op_for(name: str, device: torch.device) -> Op | None:
    """Without the activation at the end of its name. None where PyTorch has no like op."""
    family, sizes = re.split(r"\d", name)[0].strip(), sizes_in(name)
    if family.startswith("attention/"):
        return attention(name, device)
    if family in ("conv/", "conv/transposed"):
        return convolution(name)
    if family == "body/skin":
        return partial(skin, torch.rand(sizes[0][1:], device=device))
    if "per sample" in name:
        return None
    ops: dict[str, Op] = {
        "gemm/linear": lambda x, w, b, *skip: F.linear(x, w, b) + skip[0] if skip else F.linear(x, w, b),
        "gemm/matmul": torch.matmul,
        "vq/nearest_code": lambda z, e: torch.baddbmm(
            e.square().sum(-1)[:, None], z.detach().transpose(0, 1), e.mT, alpha=-2
        )
        .min(-1)
        .indices,
        "conv/grouped": lambda x, w, b: F.conv2d(x, w, b, padding="same", groups=x.shape[1] // w.shape[1]),
        "resample/max_pool": lambda x: getattr(F, f"max_pool{x.dim() - 2}d")(
            x, sizes[1], [min(k, 2) for k in sizes[1]], ceil_mode=True
        ),
        "norm/layer": lambda x, g, b: F.layer_norm(x, g.shape, g, b),
        "norm/batch": lambda x, g, b, mean, variance: F.batch_norm(x, mean, variance, g, b, "running" not in name),
        "norm/group": lambda x, g, b: F.group_norm(x, sizes[1][0], g, b),
        "norm/rms": lambda x, g, b, skip: F.rms_norm(x, g.shape, g.to(x.dtype), 1e-5)
        + (b + skip if "skip" in name else b),
        "loss/cross_entropy": F.cross_entropy,
        "pointwise/gelu": F.gelu,
        "pointwise/gelu_tanh": partial(F.gelu, approximate="tanh"),
        "pointwise/gelu_sigmoid": SigmoidGelu(),
        "pointwise/silu": F.silu,
        "pointwise/add": torch.add,
        "pointwise/multiply": torch.mul,
        "pointwise/transposing_copy": Tensor.contiguous,
        "pointwise/swiglu": partial(gated, F.silu),
        "pointwise/geglu": partial(gated, F.gelu),
        "reduce/sum": lambda x: x.sum(sizes[1]),
        "reduce/sum_of_squares": lambda x: torch.linalg.vector_norm(x, dim=sizes[1]),
        "random/dropout": lambda x, skip: skip + F.dropout(x, 0.2),
        "index/gather": lambda table, index: F.embedding(index, table.flatten(0, 1)),
        "index/segment_sum": lambda x, index: x.new_zeros(sizes[0][1], x.shape[2], dtype=torch.float32).index_add_(
            0, index.flatten(), x.flatten(0, 1).float()
        ),
        "shuffle/down": lambda y, x: F.pixel_unshuffle(y, 2) + mean_to(F.pixel_unshuffle(x, 2), 4 * y.shape[1]),
        "shuffle/up": lambda y, x: F.pixel_shuffle(y + repeat_to(x, y.shape[1]), 2),
        "linear_attention/": linear_attention,
    }
    return ops.get(family)


def make_input(spec: dict[str, Any], device: torch.device, dtype: torch.dtype) -> Tensor:
    kind, x = spec["kind"], torch.rand(spec["shape"], device=device)
    if kind in ("index", "mask"):
        return (x * spec["scale"]).long() if kind == "index" else x < 0.7
    x = (spec["centre"] + spec["scale"] * (2 * x - 1)).to(dtype if kind == "activation" else torch.float32)
    if spec["channels_last"]:
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    return x.requires_grad_(kind != "constant")


def bytes_beyond_cache(device: torch.device) -> int:
    """As in kinema-bench."""
    return 2**28 * (min(max(torch.get_num_threads() // 4, 1), 4) if device.type == "cpu" else 1)


def fastest(copies: list[Callable[[], object]], device: torch.device) -> float:
    """The best of five rounds through all the copies, each of which keeps its result until its next turn."""
    results: list[object] = [None] * len(copies)

    def one_round() -> None:
        for i, copy in enumerate(copies):
            results[i] = None
            results[i] = copy()

    return min(seconds_for(device, one_round) for _ in range(5)) / len(copies)


def job_of(line: dict[str, Any], op: Op, device: torch.device, dtype: torch.dtype) -> Callable[[], object]:
    inputs = [make_input(spec, device, dtype) for spec in line["inputs"]]
    activation = {"relu": F.relu, "silu": F.silu}.get(line["name"].split()[-1], lambda y: y)

    def forward() -> Tensor:
        return activation(op(*inputs))

    if line["pass"] == "forward":
        return forward
    output, leaves = forward(), [x for x in inputs if x.requires_grad]
    return partial(torch.autograd.grad, output, leaves, torch.rand_like(output), retain_graph=True, allow_unused=True)


def adam(size: int, device: torch.device) -> Callable[[], object]:
    weight = torch.rand(size, device=device, requires_grad=True)
    weight.grad = torch.rand_like(weight)
    step: Callable[[], object] = torch.optim.AdamW([weight], fused=True).step
    return step


def time_all(lines: list[dict[str, Any]], device: torch.device, dtype: torch.dtype) -> dict[str, dict[str, float]]:
    """Seconds, by name and pass."""
    seconds: dict[str, dict[str, float]] = {}
    Policy.choose(device, dtype)
    for line in lines:
        name, op = line["name"], op_for(line["name"], device)
        count = min(math.ceil(bytes_beyond_cache(device) / (line["bytes_per_second"] * line["seconds"])), 4096)
        with torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            if name.startswith("optimizer/adam"):
                copies = [adam(sizes_in(name)[0][0], device) for _ in range(count)]
            else:
                copies = [job_of(line, op, device, dtype) for _ in range(count)] if op else []
            if copies:
                seconds.setdefault(name, {})[line["pass"]] = fastest(copies, device)
    return seconds
