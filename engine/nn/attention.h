#pragma once

#include "engine/nn/layers.h"
#include "engine/ops/attention.h"

namespace kinema::nn {

/// Keys and values kept between the steps of decoding, each [batch, heads, length, head size].
struct KeyValueCache {
  Tensor keys, values;
};

/// Multi-head attention around four projections. The model makes them, since their names and sizes are its own.
struct Attention {
  Linear query, key, value, out;
  int64_t heads = 1;

  /// x [batch, length, width] attends to context [batch, keys, width'].
  Tensor operator()(const Tensor& x, const Tensor& context, const AttentionOptions& options = {}) const;
  /// The same, without the last projection.
  Tensor attend(const Tensor& x, const Tensor& context, const AttentionOptions& options = {}) const;

  /// Self-attention along one axis of a grid [batch, ..., width]. Nothing is transposed.
  Tensor along(int axis, const Tensor& x) const;

  /// Room for decoding self-attention, in the current precision.
  KeyValueCache empty_cache(int64_t batch, int64_t length) const;
  /// The keys and values of a context that does not change while decoding.
  KeyValueCache cache_of(const Tensor& context) const;

  /// Decodes the token x [batch, 1, width]: stores its key and value at `position`, then attends causally.
  Tensor decode(const Tensor& x, const KeyValueCache& cache, const Tensor& position,
                const BlockMask& blocks = {}) const;
  /// Decodes a token against a whole context.
  Tensor decode(const Tensor& x, const KeyValueCache& context) const;
};

}  // namespace kinema::nn
