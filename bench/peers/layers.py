"""Pieces that several models share."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def group(**children: nn.Module) -> nn.Module:
    """A level of the state dict that computes nothing."""
    return nn.ModuleDict(children)


def rounded(x: Tensor) -> Tensor:
    """In autocast's type. Autocast itself would round a tensor once for each layer that reads it."""
    kind = x.device.type
    return x.to(torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else x


def split_heads(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def drop(x: Tensor, probability: float) -> Tensor:
    """Dropout. PyTorch's CPU generator is serial and slow, so each of its draws decides four elements here."""
    if probability == 0 or not x.is_cpu or torch.compiler.is_compiling():
        return F.dropout(x, probability)
    draws = torch.empty(math.ceil(x.numel() / 4), dtype=torch.int64).random_(-(2**63), None)
    kept = draws.view(torch.int16)[: x.numel()].view(x.shape) >= int(probability * 2**16) - 2**15
    return x * kept.view(torch.uint8).to(x.dtype).div_(1 - probability)


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return drop(x, self.p * self.training)


class Policy:
    # In bf16 on a CPU, two batched products train up to four times faster than the fused attention kernel.
    stores_scores = False

    @classmethod
    def choose(cls, device: torch.device, dtype: torch.dtype) -> None:
        cls.stores_scores = device.type == "cpu" and dtype == torch.bfloat16


def attend(
    q: Tensor, k: Tensor, v: Tensor, heads: int, mask: Tensor | None = None, causal: bool = False, dropout: float = 0
) -> Tensor:
    """For [batch, tokens, heads * size]. The mask is true where a key is seen."""
    q, k, v = (split_heads(x, heads) for x in (q, k, v))
    if causal or not (Policy.stores_scores and q.requires_grad):
        return join_heads(F.scaled_dot_product_attention(q, k, v, mask, dropout, causal))
    scores = (q * q.shape[-1] ** -0.5) @ k.contiguous().mT
    if mask is not None:
        scores = scores + torch.where(mask, 0, -math.inf).to(scores.dtype)
    return join_heads(drop(scores.softmax(-1), dropout) @ v)


def attend_along(axis: int, q: Tensor, k: Tensor, v: Tensor, heads: int) -> Tensor:
    """Along one axis of [..., heads * size]. The later axes count as further heads, so nothing is transposed."""
    shape = q.shape
    q, k, v = (x.reshape(math.prod(shape[:axis]), shape[axis], -1) for x in (q, k, v))
    return attend(q, k, v, heads * math.prod(shape[axis + 1 : -1])).reshape(shape)


def frequencies(count: int, device: torch.device | None = None) -> Tensor:
    return 10000 ** (-torch.arange(count, device=device, dtype=torch.float32) / count)


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """Sines and cosines in turn."""
    angles = positions[..., None] * frequencies(width // 2, positions.device)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-2)


def rotate(x: Tensor, rates: Tensor) -> Tensor:
    """The rotary embedding of adjacent pairs, for [batch, tokens, heads * size]."""
    angles = torch.arange(x.shape[1], device=x.device)[:, None, None] * rates
    cos, sin = angles.cos(), angles.sin()
    pairs = x.float().unflatten(-1, (-1, len(rates), 2))
    if torch.compiler.is_compiling():  # which makes no kernels for complex numbers
        a, b = pairs.unbind(-1)
        turned = torch.stack([a * cos - b * sin, b * cos + a * sin], -1)
    else:
        turned = torch.view_as_real(torch.view_as_complex(pairs) * torch.complex(cos, sin))
    return turned.flatten(2).to(x.dtype)


class SigmoidGelu(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return F.silu(1.702 * x) / 1.702


def cosine_signal_shares() -> Tensor:
    """The cosine schedule's share of signal at the levels 0 to 1000, in float64."""
    f = torch.cos((torch.arange(1001, dtype=torch.float64) / 1000 + 0.008) / 1.008 * math.pi / 2) ** 2
    return F.pad((f[1:] / f[:-1]).clamp(min=0.001).cumprod(0), (1, 0), value=1)


def quaternion_matrix(q: Tensor) -> Tensor:
    w, x, y, z = (F.normalize(q, dim=-1) * math.sqrt(2)).unbind(-1)
    rows = [
        [1 - y * y - z * z, x * y - z * w, x * z + y * w],
        [x * y + z * w, 1 - x * x - z * z, y * z - x * w],
        [x * z - y * w, y * z + x * w, 1 - x * x - y * y],
    ]
    return torch.stack([entry for row in rows for entry in row], -1).unflatten(-1, (3, 3))


def apply(matrix: Tensor, vector: Tensor) -> Tensor:
    """Many small products: faster than a batched GEMM, and outside autocast."""
    return (matrix * vector[..., None, :]).sum(-1)
