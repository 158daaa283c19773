#pragma once

#include "engine/ops/attention.h"

namespace kinema {

/// Attention of [batch, heads, length, head size] under any mask that broadcasts to [batch, heads, queries, keys]: bool
/// for the pairs that meet, or floats to add to the scores, which may have a gradient. `options` has no other mask but
/// `causal`, and no rotation.
///
/// A mask of keys goes to the fused kernels as it is. So does a long square bool mask, after it has been read on the
/// host, which happens again only when it changes. Under any other, or on the CPU a dense and fine one, scores are made
/// for a band of queries at a time, and again in backward.
Tensor masked_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask,
                        const AttentionOptions& options = {});

}  // namespace kinema
