// The shapes that have kernels for short sequences, and what those kernels are told of a problem.
#pragma once

#include "kernels/attention/attention.h"
#include "kernels/common/bands.cuh"
#include "kernels/common/ring.cuh"

namespace kinema::kernels::cuda {

/// Narrower heads are padded with zeros to this.
inline constexpr int kHeadColumns = 2 * kPanel;

/// Whether q, k and v have 16 bits and one head size, which pads to kHeadColumns, and no mask depends on the query.
inline bool has_plain_heads(const AttentionProblem& problem) {
  const int64_t size = problem.q.size(4);
  return is_half(problem.q.dtype) && size > kPanel && size <= kHeadColumns && problem.v.size(4) == size &&
         !problem.mask.causal && problem.mask.sparsity.block == 0 && !problem.mask.bias &&
         problem.q.sizes.slice(0, 3).product() < 1 << 30;
}

enum Extras { kNoExtras = 0, kWithRotary = 1, kWithDropout = 2 };

/// Lengths are padded to the most. The fewest keep a kernel to the shapes that the general kernels would cut into the
/// same tiles as the one at which it was timed.
template <int kFewestQueries, int kMostQueries, int kFewestKeys, int kMostKeys, int kExtras = kNoExtras>
struct ShortShape {
  static constexpr int kQueries = kMostQueries, kKeys = kMostKeys;
  static constexpr bool kRotary = (kExtras & kWithRotary) != 0, kDropout = (kExtras & kWithDropout) != 0;
  /// Whether a block takes one head after another. The smallest are faster as many blocks that come and go.
  static constexpr bool kPersists = kQueries >= kGroupRows;
  static_assert(kQueries % kBandRows == 0 && kKeys % kBandRows == 0 && kKeys <= kQueries);
  static_assert(!kRotary || kKeys == kQueries, "a thread turns the same rows of q and k");

  static bool takes(const AttentionProblem& problem) {
    const int64_t queries = problem.q.size(3), keys = problem.k.size(3);
    return queries >= kFewestQueries && queries <= kQueries && keys >= kFewestKeys && keys <= kKeys &&
           static_cast<bool>(problem.rotary) == kRotary && problem.dropout.active() == kDropout && problem.scale > 0 &&
           has_plain_heads(problem);
  }
};

struct Rotary144 : ShortShape<129, 144, 129, 144, kWithRotary> {};                      ///< EgoAllo
struct RotaryDropout128 : ShortShape<97, 128, 97, 128, kWithRotary | kWithDropout> {};  ///< GENMO
struct Dropout128x64 : ShortShape<97, 128, 33, 64, kWithDropout> {};                    ///< GENMO, against its text
struct Plain32 : ShortShape<17, 32, 17, 32> {};                                         ///< the VQ-VAE, along space
struct Plain16 : ShortShape<5, 16, 5, 16> {};                                           ///< and along time

/// Of a head, in [outer, inner, heads].
struct Place {
  int outer, inner, head;
};

/// A problem without its arrays of heads.
struct HeadProblem {
  int queries, keys, size, sequences;
  Divisor<int> heads, inner;
  float scale;
  float* log_sum;
  const bool* key_valid;
  const float* rotary;  ///< its rows are `size` long, and chunked
  Dropout dropout;
  float kept_scale;

  HeadProblem(const Context& context, const AttentionProblem& problem, const View& log_sums)
      : queries(static_cast<int>(problem.q.size(3))),
        keys(static_cast<int>(problem.k.size(3))),
        size(static_cast<int>(problem.q.size(4))),
        sequences(static_cast<int>(problem.q.sizes.slice(0, 3).product())),
        heads(problem.q.size(2)),
        inner(problem.q.size(1)),
        scale(problem.scale),
        log_sum(log_sums.as<float>()),
        key_valid(problem.mask.key_valid.as<bool>()),
        rotary(problem.rotary ? chunked(context, problem.rotary).as<float>() : nullptr),
        dropout(problem.dropout),
        kept_scale(dropout.scale()) {}

  KINEMA_DEVICE Place place(int sequence) const {
    const int head = heads.peel(sequence), within = inner.peel(sequence);
    return {sequence, within, head};
  }
  /// Counted over all sequences.
  KINEMA_DEVICE int64_t query_number(int sequence, int query) const { return int64_t{sequence} * queries + query; }
  /// Any finite number would do past the end, where q and dout are zero.
  KINEMA_DEVICE float log_sum_of(int sequence, int query) const {
    return query < queries ? log_sum[query_number(sequence, query)] : 0;
  }
};

}  // namespace kinema::kernels::cuda
