"""PyTorch's attention layer, and the transformer made of it. In their masks, True means that a pair does not meet."""

import copy
import math
from collections.abc import Callable
from typing import Any

from .. import _engine
from .._arguments import require
from .._creation import empty, zeros
from .._engine import DType
from .._tensor import Tensor
from . import functional as F
from . import init
from ._containers import ModuleList
from ._layers import LayerNorm, Linear
from ._module import Module, Parameter
from ._stateless import Dropout

__all__ = [
    "MultiheadAttention", "TransformerEncoderLayer", "TransformerEncoder", "TransformerDecoderLayer",
    "TransformerDecoder",
]  # fmt: skip


def _additive(mask: Tensor) -> Tensor:
    return _engine.where(mask, -math.inf, 0.0) if mask.dtype == DType.bool else mask


def _check_mask(name: str, mask: Tensor | None, *shapes: tuple[int, ...]) -> None:
    if mask is None:
        return
    if mask.dtype != DType.bool and not mask.is_floating_point():
        require(False, f"{name} must be bool or floating-point, got {mask.dtype.name}")
    if mask.shape not in shapes:
        require(False, f"{name} is {mask.shape}, expected {' or '.join(map(str, shapes))}")


def _joint_mask(pairs: Tensor | None, keys: Tensor | None, heads: int) -> Tensor | None:
    """As `scaled_dot_product_attention` takes it."""
    masks = [] if pairs is None else [pairs.unflatten(0, (-1, heads)) if pairs.ndim == 3 else pairs]
    masks += [] if keys is None else [keys.reshape(-1, 1, 1, keys.size(-1))]
    if all(mask.dtype == DType.bool for mask in masks):
        return ~(masks[0] | masks[-1]) if masks else None
    return masks[0] if len(masks) == 1 else _additive(masks[0]) + _additive(masks[1])


class MultiheadAttention(Module):
    """Pass `need_weights=False` unless the weights are wanted: they have to be stored."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        **factory: Any,
    ) -> None:
        require(num_heads > 0 and embed_dim % num_heads == 0, f"a width of {embed_dim} does not make {num_heads} heads")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.dropout, self.batch_first = dropout, batch_first
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim

        def weight(rows: int, columns: int) -> Parameter:
            return Parameter(init.xavier_uniform_(empty(rows, columns, **factory)))

        is_packed = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = weight(3 * embed_dim, embed_dim) if is_packed else None
        for name, width in {} if is_packed else {"q": embed_dim, "k": self.kdim, "v": self.vdim}.items():
            setattr(self, f"{name}_proj_weight", weight(embed_dim, width))
        self.in_proj_bias = Parameter(zeros(3 * embed_dim, **factory)) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias, **factory)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def _project(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        packed, bias = self.in_proj_weight, self.in_proj_bias
        if packed is not None and inputs[0] is inputs[1] is inputs[2]:
            return F.linear(inputs[0], packed, bias).chunk(3, -1)
        weights = [getattr(self, f"{name}_proj_weight") for name in "qkv"] if packed is None else packed.chunk(3)
        return tuple(map(F.linear, inputs, weights, [None] * 3 if bias is None else bias.chunk(3)))

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        def in_heads(x: Tensor) -> Tensor:
            x = x.unsqueeze(0) if x.ndim == 2 else x if self.batch_first else x.transpose(0, 1)
            return x.unflatten(2, (self.num_heads, -1)).transpose(1, 2)

        q, k, v = map(in_heads, self._project(query, key, value))
        batch, pairs = q.size(0), (q.size(2), k.size(2))
        _check_mask("key_padding_mask", key_padding_mask, pairs[1:] if query.ndim == 2 else (batch, pairs[1]))
        _check_mask("attn_mask", attn_mask, pairs, (batch * self.num_heads, *pairs))
        dropout, weights = self.dropout if self.training else 0.0, None
        if need_weights:
            require(attn_mask is not None or not is_causal, "is_causal only describes attn_mask, which is missing")
            mask, scores = _joint_mask(attn_mask, key_padding_mask, self.num_heads), (q * self.head_dim**-0.5) @ k.mT
            if mask is not None:
                scores = scores.where(mask, -math.inf) if mask.dtype == DType.bool else scores + mask
            weights = F.dropout(scores.softmax(-1), dropout)
            mixed, weights = weights @ v, weights.mean(1) if average_attn_weights else weights
        else:
            mask = _joint_mask(None if is_causal else attn_mask, key_padding_mask, self.num_heads)
            mixed = F.scaled_dot_product_attention(q, k, v, mask, dropout, is_causal)
        y = self.out_proj(mixed.transpose(1, 2).flatten(2))
        if query.ndim == 2:
            return y[0], None if weights is None else weights[0]
        return y if self.batch_first else y.transpose(0, 1), weights


class _Layer(Module):
    _attentions: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        **factory: Any,
    ) -> None:
        for name in self._attentions:
            self.add_module(name, MultiheadAttention(d_model, nhead, dropout, bias, batch_first=batch_first, **factory))
        self.linear1 = Linear(d_model, dim_feedforward, bias, **factory)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, **factory)
        for number in range(1, len(self._attentions) + 2):
            self.add_module(f"norm{number}", LayerNorm(d_model, layer_norm_eps, bias=bias, **factory))
        self.norm_first = norm_first
        self.activation = getattr(F, activation) if isinstance(activation, str) else activation

    def _run(self, x: Tensor, *attentions: tuple[Tensor | None, Tensor | None, Tensor | None, bool | None]) -> Tensor:
        """Each attention has its memory, or None for x's own, its two masks, and whether it is causal."""

        def branch(i: int, h: Tensor) -> Any:
            if i == len(attentions):
                return self.linear2(self.dropout(self.activation(self.linear1(h))))
            memory, pairs, keys, is_causal = attentions[i]
            memory = h if memory is None else memory
            return getattr(self, self._attentions[i])(h, memory, memory, keys, False, pairs, is_causal=bool(is_causal))[
                0
            ]

        for i in range(len(attentions) + 1):
            norm = getattr(self, f"norm{i + 1}")
            x = x + self.dropout(branch(i, norm(x))) if self.norm_first else norm(x + self.dropout(branch(i, x)))
        return x


class TransformerEncoderLayer(_Layer):
    _attentions = ("self_attn",)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = False,
    ) -> Tensor:
        return self._run(src, (None, src_mask, src_key_padding_mask, is_causal))


class TransformerDecoderLayer(_Layer):
    _attentions = ("self_attn", "multihead_attn")

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool | None = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        own = None, tgt_mask, tgt_key_padding_mask, tgt_is_causal
        return self._run(tgt, own, (memory, memory_mask, memory_key_padding_mask, memory_is_causal))


class TransformerDecoder(Module):
    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        self.layers = ModuleList(copy.deepcopy(decoder_layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def forward(self, tgt: Tensor, *args: Any, **kwargs: Any) -> Any:
        """Takes what its layers take."""
        for layer in self.layers:
            tgt = layer(tgt, *args, **kwargs)
        return tgt if self.norm is None else self.norm(tgt)


class TransformerEncoder(Module):
    def __init__(
        self, encoder_layer: Module, num_layers: int, norm: Module | None = None, enable_nested_tensor: bool = True
    ) -> None:
        self.layers = ModuleList(copy.deepcopy(encoder_layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Any:
        for layer in self.layers:
            src = layer(src, mask, src_key_padding_mask, is_causal)
        return src if self.norm is None else self.norm(src)
