"""Kinema's attention and codebook inside PyTorch's autograd. Only this submodule needs PyTorch."""

from typing import Any

import torch
from torch.autograd.function import once_differentiable

from . import autograd
from ._exchange import from_dlpack
from ._tensor import Tensor
from .nn import _layers, functional

__all__ = ["Codebook", "attention"]


def _ours(x: torch.Tensor) -> Tensor:
    return from_dlpack(x.detach())


def _theirs(x: Tensor) -> torch.Tensor:
    return torch.from_dlpack(x.detach())


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, options: dict[str, Any]) -> torch.Tensor:
        ctx.leaves = [_ours(x).requires_grad_() for x in (q, k, v)]
        ctx.output = functional.scaled_dot_product_attention(*ctx.leaves, **options)
        output = _theirs(ctx.output)
        ctx.save_for_backward(q, k, v, output)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        _ = ctx.saved_tensors  # raises if one has been changed in place
        with torch.cuda.device_of(upstream):
            gradients = autograd.grad(ctx.output, ctx.leaves, _ours(upstream), retain_graph=True)
            return (*(None if gradient is None else _theirs(gradient) for gradient in gradients), None)


def attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    *,
    key_valid: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> torch.Tensor:
    """Of [batch, heads, length, size], with `key_valid` as bool [batch, keys]. Dropout follows `kinema.manual_seed`."""
    mask = None if key_valid is None else _ours(key_valid)[:, None, None]
    options = {"attn_mask": mask, "dropout_p": dropout_p, "is_causal": is_causal, "scale": scale}
    with torch.cuda.device_of(query):  # our ops select their GPU, and this puts the caller's back
        return _Attention.apply(query, key, value, options)


class _Quantise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, z: torch.Tensor, codebook: "Codebook") -> tuple[torch.Tensor, torch.Tensor]:
        buffers = {name: _ours(buffer) for name, buffer in codebook.named_buffers()}
        settings = codebook.decay, codebook.reset_on_restart, codebook.training
        vectors, codes = map(_theirs, _layers.quantise(_ours(z), buffers, *settings))
        ctx.mark_non_differentiable(codes)
        return vectors, codes

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor, _: torch.Tensor) -> tuple[torch.Tensor, None]:
        return upstream, None


class Codebook(torch.nn.Module):
    """kinema.nn.Codebook, with its buffers held by PyTorch."""

    def __init__(self, codes: int, width: int, decay: float = 0.99, reset_on_restart: bool = False) -> None:
        super().__init__()
        self.decay, self.reset_on_restart = decay, reset_on_restart
        for name, buffer in _layers.Codebook(codes, width).state_dict().items():
            self.register_buffer(name, _theirs(buffer).clone())

    def forward(self, input: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        with torch.cuda.device_of(input):
            vectors, codes = _Quantise.apply(input, self)
        return vectors, codes
