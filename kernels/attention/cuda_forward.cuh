// The online softmax of attention's forward pass (Dao, "FlashAttention-2", 2023). `log_sum` is in base two.
#pragma once

#include "kernels/attention/cuda_softmax.cuh"
#include "kernels/attention/cuda_tiles.cuh"

namespace kinema::kernels::cuda {

/// The softmax so far of a thread's two rows. Four lanes share `top`, and each has its own part of `sum`.
struct RunningSoftmax {
  /// How far a score may pass `top` before that is raised. Weights of up to 2^8 are as exact as smaller ones, and most
  /// tiles then rescale nothing.
  static constexpr float kSlack = 8;

  float top[2] = {kNoScore, kNoScore}, sum[2] = {};

  /// Turns scores into weights relative to the new `top`, and brings `out` to the same footing.
  template <int kTiles, class Sum>
  KINEMA_DEVICE void advance(Scores (&tiles)[kTiles], Sum& out) {
    float highest[2] = {top[0], top[1]};
#pragma unroll
    for (const Scores& scores : tiles) {
      Scores::for_each([&](int n, int i) { highest[i / 2] = fmaxf(highest[i / 2], scores[n][i]); });
    }
    if (__any_sync(kAllLanes, highest[0] > top[0] + kSlack || highest[1] > top[1] + kSlack)) {
      float decay[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float raised = warp_reduce(highest[half], Larger(), 4);
        decay[half] = power_of_two(top[half] - raised);
        top[half] = raised;
        sum[half] *= decay[half];
      }
      out.scale(decay[0], decay[1]);
    }
#pragma unroll
    for (Scores& scores : tiles) {
      Scores::for_each([&](int n, int i) {
        scores[n][i] = power_of_two(scores[n][i] - top[i / 2]);
        sum[i / 2] += scores[n][i];
      });
    }
  }

  /// Normalises `out`, and stores the rows' `log_sum`.
  template <class Sum>
  KINEMA_DEVICE void finish(Sum& out, float* log_sum, const Plan& plan, const Share<Side::queries>& share) const {
    float factor[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float total = warp_reduce(sum[half], Plus(), 4);
      factor[half] = normaliser(total) * plan.kept_scale;
      if (const int row = share.own_row(half); lane_index() % 4 == 0 && share.has_own(row)) {
        log_sum[share.query_number(row)] = total == 0 ? 0 : top[half] + log2f(total);
      }
    }
    out.scale(factor[0], factor[1]);
  }
};

/// Zeroes the weights that dropout takes from the tile at `first`. The whole warp calls it.
KINEMA_DEVICE void drop(Scores& weights, const Plan& plan, const Share<Side::queries>& share, int first) {
  if (!plan.dropout.active()) return;
  const PairBits is_kept = share.kept(first);
  Scores::for_each([&](int n, int i) { weights[n][i] = is_kept(n, i) ? weights[n][i] : 0; });
}

/// Does nothing, and says so, unless the GPU and the shapes suit. `q`, `k` and `v` are chunked.
bool attention_forward_on_hopper(const Context& context, const AttentionForward& call, const View& q, const View& k,
                                 const View& v);

}  // namespace kinema::kernels::cuda
