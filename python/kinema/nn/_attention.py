import math

import numpy as np

from .. import _engine
from .._arguments import require
from .._creation import arange
from .._engine import DType
from .._random import next_clock
from .._tensor import Tensor, where, widened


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
    """Scores are stored only for a mask other than bool [batch, 1, 1, keys]. A query that sees no key gives zeros."""
    shapes = query.shape, key.shape, value.shape
    require(min(map(len, shapes)) >= (3 if enable_gqa else 2), f"attention: {shapes} have too few axes")
    if enable_gqa:
        key, value = _repeat_heads(key, query.size(-3)), _repeat_heads(value, query.size(-3))
    if scale is None:
        scale = 1 / math.sqrt(query.size(-1) or 1)
    try:
        batch = np.broadcast_shapes(query.shape[:-2], key.shape[:-2], value.shape[:-2])
    except ValueError:
        raise _engine.InputError(f"attention: the leading axes of {shapes} do not broadcast") from None

    key_valid = None
    if attn_mask is not None:
        if attn_mask.dtype != DType.bool or len(batch) != 2 or attn_mask.shape[1:] != (1, 1, key.size(-2)):
            return _with_stored_scores(query, key, value, attn_mask, dropout_p, is_causal, scale)
        key_valid = attn_mask.flatten(1).expand(batch[0], -1)
    heads = math.prod(batch[:-1]), math.prod(batch[-1:])
    q, k, v = (x.expand(*batch, -1, -1).reshape(*heads, *x.shape[-2:]) for x in (query, key, value))
    out = _engine.attention(q, k, v, key_valid, is_causal, scale, dropout_p, next_clock() if dropout_p else None)
    return out.reshape(*batch, *out.shape[2:])


def _repeat_heads(x: Tensor, heads: int) -> Tensor:
    require(x.size(-3) > 0 and heads % x.size(-3) == 0, f"attention: {heads} heads cannot share {x.size(-3)}")
    return x.unsqueeze(-3).expand(*x.shape[:-2], heads // x.size(-3), -1, -1).flatten(-4, -3)


def _with_stored_scores(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, dropout_p: float, is_causal: bool, scale: float
) -> Tensor:
    scores = widened((widened(query) * scale) @ widened(key).transpose(-1, -2))
    scores = where(mask, scores, -math.inf) if mask.dtype == DType.bool else scores + mask
    if is_causal:
        rows, columns = (arange(size, device=scores.device) for size in scores.shape[-2:])
        scores = where(columns <= rows.unsqueeze(1), scores, -math.inf)
    sees_any = scores.detach().amax(-1, keepdim=True) != -math.inf
    weights = where(sees_any, scores, 0).softmax(-1) * sees_any
    if dropout_p:
        weights = _engine.dropout(weights, dropout_p, next_clock())
    out = weights @ widened(value)
    return out.to(value.dtype) if out.dtype == DType.float32 else out
