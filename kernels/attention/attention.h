// Attention that never stores its scores.
//
// q, k, v, the output and their gradients are [outer, inner, heads, length, head size], of one type: f32, bf16 or f16.
// The last stride is 1 and the others are free, so two batch axes reach any axis of a video without a copy. Head sizes
// are any number up to kMaxHeadSize, and v's may differ from q's. Softmax and sums are f32.
#pragma once

#include "kernels/common/philox.h"
#include "kernels/common/view.h"

namespace kinema::kernels {

inline constexpr int kMaxHeadSize = 256;

/// Query i may see key j if allowed[i / block, j / block]. Absent when `block` is 0.
///
/// The lists name, in rising order, the kTile x kTile tiles that hold an allowed pair. Where `block` is a multiple of
/// kTile, as in the published models, listed tiles are wholly allowed and the table need not be read.
struct BlockSparsity {
  static constexpr int kTile = 32;

  int block = 0;
  View allowed;                     ///< bool [query blocks, key blocks]
  View row_starts, key_tiles;       ///< i32: query tile t meets key_tiles[row_starts[t] .. row_starts[t + 1])
  View column_starts, query_tiles;  ///< i32: the same, by key tile
  double allowed_pairs = 0;         ///< in whole blocks; for counting FLOPs
  int most_key_tiles = 0;           ///< that one query tile meets

  void operands(auto& use) { use.reads(allowed, row_starts, key_tiles, column_starts, query_tiles); }
};

/// A finite bias counts as at most this in size, so that it is finite in base two as well.
inline constexpr float kLargestBias = 2.3e38F;

/// A key must pass every test that is present. A query that sees no key gives zeros, and zero gradients.
struct AttentionMask {
  bool causal = false;  ///< j <= i
  BlockSparsity sparsity;
  View key_valid;  ///< bool [outer, keys], optional
  /// [outer, inner, heads, queries, keys], optional. The last stride is 1, and any other may be 0. It is f32, which is
  /// added to the scaled scores, or bool, where false stands for minus infinity. Tiles that it hides are not
  /// multiplied.
  View bias;
};

struct AttentionProblem {
  View q, k, v;
  float scale;
  AttentionMask mask;
  /// On the probabilities. Pair (i, j) of sequence s, counted row-major over [outer, inner, heads], is element
  /// (s * queries + i) * round_up(keys, 8) + j. The draw's offset is a multiple of 8.
  Dropout dropout;
  /// f32 [positions, head size], optional: a cosine and a sine for each neighbouring pair of columns. Row i of q and of
  /// k is first turned, pair by pair, by row i of this, and rounded to its type.
  View rotary;

  void operands(auto& use) { use.reads(q, k, v, mask.sparsity, mask.key_valid, mask.bias, dropout, rotary); }
  double flops() const {
    const double dense = static_cast<double>(q.size(3)) * static_cast<double>(k.size(3));
    const double pairs = mask.sparsity.block > 0 ? mask.sparsity.allowed_pairs : mask.causal ? dense / 2 : dense;
    return 2 * pairs * static_cast<double>(q.sizes.slice(0, 3).product() * (q.size(4) + v.size(4)));
  }
  int64_t bytes() const { return bytes_in(q, k, v, mask.bias, rotary); }
};

/// out = dropout(softmax(scale * q k^T + bias)) v.
struct AttentionForward {
  static constexpr std::string_view kName = "attention_forward";
  View out;
  View log_sum;  ///< f32 [outer, inner, heads, queries]: each row's normaliser, in a form private to the back end
  AttentionProblem problem;
  /// Like `log_sum`, optional, and only with a bias. Beside a bias such as -1e9 the normaliser loses digits, so the
  /// backward pass's probabilities do not add up to one. Multiplying each row of `dout` by this makes up for it.
  View correction;

  void operands(auto& use) { use.writes(out, log_sum, correction).reads(problem); }
  double flops() const { return problem.flops(); }
  int64_t bytes() const { return bytes_in(out, log_sum, correction, problem); }
};

struct AttentionBackward {
  static constexpr std::string_view kName = "attention_backward";
  View dq, dk, dv;
  View dout, out, log_sum;
  AttentionProblem problem;
  View dbias;  ///< f32 [sequences, queries, keys], optional: the gradient of an f32 bias, before any sum

  void operands(auto& use) { use.writes(dq, dk, dv, dbias).reads(dout, out, log_sum, problem); }
  double flops() const { return 2 * problem.flops(); }
  int64_t bytes() const { return bytes_in(dq, dk, dv, dbias, dout, out, log_sum, problem); }
};

/// One query against a cache: row `position` of causal attention. Keys past it hold garbage, and are not read; nor are
/// tiles that the sparsity leaves out. Memory-bound.
struct AttentionDecode {
  static constexpr std::string_view kName = "attention_decode";
  View out, q;    ///< length 1
  View k, v;      ///< the whole cache
  View position;  ///< i64, one element, on the device; if absent, every key is seen
  float scale;
  BlockSparsity sparsity;

  void operands(auto& use) { use.writes(out).reads(q, k, v, position, sparsity); }
};

}  // namespace kinema::kernels
