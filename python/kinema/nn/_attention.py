import math

from .. import _engine
from .._arguments import require
from .._random import next_clock
from .._shapes import broadcast_shapes
from .._tensor import Tensor


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """A query that sees no key gives zeros."""
    require(min(query.ndim, key.ndim, value.ndim) >= 2 + enable_gqa, "attention: a tensor has too few axes")
    if enable_gqa:
        key, value = _repeat_heads(key, query.size(-3)), _repeat_heads(value, query.size(-3))
    shapes = query.shape, key.shape, value.shape
    if scale is None:
        scale = 1 / math.sqrt(query.size(-1) or 1)
    clock = next_clock() if dropout_p else ()
    if query.ndim == 4 and shapes[0][:2] == shapes[1][:2] == shapes[2][:2]:
        return _engine.attention(query, key, value, attn_mask, is_causal, scale, dropout_p, clock)

    batch = broadcast_shapes(*(shape[:-2] for shape in shapes))

    def in_heads(x: Tensor) -> Tensor:
        return x.expand(*batch, -1, -1).reshape(math.prod(batch[:-1]), math.prod(batch[-1:]), *x.shape[-2:])

    mask = in_heads(attn_mask) if attn_mask is not None and attn_mask.ndim > 2 and len(batch) != 2 else attn_mask
    out = _engine.attention(in_heads(query), in_heads(key), in_heads(value), mask, is_causal, scale, dropout_p, clock)
    return out.reshape(*batch, *out.shape[2:])


def _repeat_heads(x: Tensor, heads: int) -> Tensor:
    require(x.size(-3) > 0 and heads % x.size(-3) == 0, f"attention: {heads} heads cannot share {x.size(-3)}")
    return x.unsqueeze(-3).expand(*x.shape[:-2], heads // x.size(-3), -1, -1).flatten(-4, -3)
