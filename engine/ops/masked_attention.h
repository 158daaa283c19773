#pragma once

#include "engine/ops/attention.h"

namespace kinema {

/// Attention of [batch, heads, length, head size] under any mask that broadcasts to [batch, heads, queries, keys]: bool
/// for the pairs that meet, or floats to add to the scores, which may have a gradient. `options` has no other mask but
/// `causal`, and no rotation.
///
/// The fused kernels read the mask a tile at a time, and pass over the tiles that it hides. Its gradient is stored for
/// every sequence, and then summed. Only f64 and heads wider than 256 store their scores.
Tensor masked_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask,
                        const AttentionOptions& options = {});

}  // namespace kinema
