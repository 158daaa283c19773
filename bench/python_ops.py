"""Times ops through Python in Kinema and in PyTorch, on small and large inputs, and prints the ratios of their speeds.

PYTHONPATH=build/python ~/.cache/kinema/peers/bin/python bench/python_ops.py [--threads N] [WORD...]
"""

import argparse
import time
from typing import Any

import kinema
import numpy as np
import torch

# x and y are [n, n], p is positive, i has indices and m is a mask, c has a class a row, and v is [8, 32, s, s].
OPS = """
x + y; x * 2.0; x / p; x ** 2; p ** 1.5; -x; x.abs(); x.exp(); p.log(); p.sqrt(); p.rsqrt(); x.sin(); x.tanh()
x.sigmoid(); x.erf(); p.log1p(); x.expm1(); x.atan(); x.atan2(y); x.round(); x.ceil(); x.sign(); x % 0.3; x // 0.3
i % 3; x.maximum(y); x.clamp(-1, 1)
x.lerp(y, 0.3); x > y; x != y; m & m; ~m; L.where(m, x, y); x.masked_fill(m, 0.0)
x.add_(0.0); x.mul_(1.0); x.clone(); x.T.contiguous(); x.bfloat16(); i.float()
F.relu(x); F.gelu(x); F.silu(x); F.softplus(x); F.elu(x); F.hardswish(x); F.dropout(x, 0.1)
x.sum(); x.sum(0); x.mean(1); x.amax(1); x.max(1); x.argmax(1); x.std(1); x.norm(dim=1); m.any(1); x.prod(1)
x.softmax(1); x.log_softmax(1); x.logsumexp(1); F.normalize(x); F.layer_norm(x, (n,)); x.cumsum(1); x.sort(); x.topk(4)
x.view(-1); x.transpose(0, 1); x.unsqueeze(0); x[1]; x[:, 1:3]; x.chunk(2); x.size(0); x[c]; x[m]
L.cat([x, y], 1); L.stack([x, y]); x.flip(1); x.roll(1, 1); x.repeat(2, 1); x.repeat_interleave(2, 1); x.tril()
F.pad(x, (1, 1)); x.gather(1, i); x.scatter(1, i, y); x.scatter_add(1, i, y); F.embedding(c, x); F.one_hot(c, n)
x @ y; F.linear(x, y); L.einsum('ik,jk->ij', x, y); L.zeros(n, n); L.arange(n * n); L.randn(n, n); L.randint(9, (n, n))
F.mse_loss(x, y); F.l1_loss(x, y); F.cross_entropy(x, c); F.binary_cross_entropy_with_logits(x, p)
F.max_pool2d(v, 2); F.avg_pool2d(v, 2); F.avg_pool2d(v, 3, 1, 1); F.adaptive_avg_pool2d(v, 1); F.group_norm(v, 8)
F.interpolate(v, scale_factor=2); F.interpolate(v, scale_factor=2, mode='bilinear')
F.conv2d(v, w, padding=1); F.conv2d(v, w, padding=2, dilation=2); F.conv2d(v, w[:, :8], padding=1, groups=4)
F.grid_sample(v, g, align_corners=True); F.conv2d(v, w[:, :1], stride=2, padding=1, groups=32)
"""


def inputs(library: Any, n: int, side: int) -> dict[str, Any]:
    random = np.random.default_rng(0)
    shapes = {"x": (n, n), "y": (n, n), "v": (8, side, side, 32), "w": (32, 3, 3, 32), "g": (8, side, side, 2)}
    arrays: dict[str, Any] = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    arrays |= {"p": random.random((n, n), np.float32), "m": random.random((n, n)) < 0.5}
    arrays |= {"i": random.integers(n, size=(n, n)), "c": random.integers(n, size=n)}
    tensors = {name: library.tensor(array) for name, array in arrays.items()}
    tensors |= {name: tensors[name].movedim(-1, 1) for name in "vw"}  # channels last
    return tensors | {"L": library, "F": library.nn.functional, "n": n}


def seconds(op: str, scopes: list[dict[str, Any]], calls: int) -> list[float]:
    """The best of a few rounds, which the libraries take in turn."""
    functions = [eval(f"lambda: {op}", scope) for scope in scopes]
    best = [float("inf")] * len(functions)
    for _ in range(4):
        for i, function in enumerate(functions):
            start = time.process_time()
            for _ in range(calls):
                function()
            best[i] = min(best[i], (time.process_time() - start) / calls)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the ops that have one of these")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    for library in kinema, torch:
        library.set_num_threads(options.threads)
    sizes = [
        ([inputs(library, n, side) for library in (kinema, torch)], calls)
        for n, side, calls in ((16, 4, 100), (1024, 56, 1))
    ]
    print(
        "| op | small, us | of PyTorch's speed | large, us | of PyTorch's speed |\n| --- | ---: | ---: | ---: | ---: |"
    )
    for op in OPS.strip().replace("\n", "; ").split("; "):
        if not options.words or any(word in op for word in options.words):
            times = [seconds(op, scopes, calls) for scopes, calls in sizes]
            print(f"| `{op}` |", *(f"{ours * 1e6:.1f} | {theirs / ours:.2f} |" for ours, theirs in times), flush=True)


if __name__ == "__main__":
    main()
