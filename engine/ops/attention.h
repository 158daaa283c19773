// Scaled dot-product attention that never stores its scores.
//
// q, k and v are [batch, heads, length, head size], or [batch, group, heads, length, head size] for attention along one
// axis of a grid. Only the last axis need be dense, so heads are views of a projection. The result is laid out like q.
#pragma once

#include <functional>
#include <optional>

#include "engine/ops/dropout.h"

namespace kinema {

/// Which blocks of queries see which blocks of keys. Make it once, and share it between layers.
struct BlockMask {
  BlockMask() = default;
  BlockMask(int64_t length, int block, const std::function<bool(int64_t query_block, int64_t key_block)>& sees,
            Device device);

  int64_t length = 0;
  int block = 0;
  int64_t allowed_blocks = 0;
  int most_key_tiles = 0;
  Tensor allowed;  ///< bool [blocks, blocks]
  /// The kernels' lists of tiles to visit.
  Tensor row_starts, key_tiles, column_starts, query_tiles;
};

/// A key must pass every test that is given. A query that sees no key gives zeros.
struct AttentionOptions {
  bool causal = false;
  BlockMask blocks;
  Tensor key_valid;             ///< bool [batch, keys]
  DropoutOptions dropout;       ///< on the probabilities
  std::optional<double> scale;  ///< 1 / sqrt(head size) unless given
  Tensor rotary;                ///< a `rotary_table` that turns q and k, each counted from its first row
};

/// Rotary position embedding (Su et al., "RoFormer", 2021), as f32 [positions, head size]. It stands for turning
/// columns 2k and 2k + 1 of row i by the angle positions[i] * frequencies[k]. It gets no gradient.
Tensor rotary_table(const Tensor& positions, const Tensor& frequencies);

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options = {});

/// One step of decoding: q has length 1, and sees the cached keys up to `position` (an i64 on the device) that `blocks`
/// allows. Without a position it sees them all. For inference only.
Tensor attention_decode(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& position = {},
                        const BlockMask& blocks = {});

}  // namespace kinema
