// The bias of the general kernels. Each is compiled with and without, so that other attention pays nothing for it.
#pragma once

#include "kernels/attention/cuda_plan.cuh"
#include "kernels/attention/cuda_softmax.cuh"

namespace kinema::kernels::cuda {

struct NoBias {
  struct Tile {
    KINEMA_DEVICE bool hides_all() const { return false; }
    KINEMA_DEVICE float score(float product, float scale, int, int) const { return product * scale; }
    KINEMA_DEVICE float score_less(float product, float scale, float log_sum, int, int) const {
      return fmaf(product, scale, -log_sum);
    }
  };

  static constexpr bool kIsPresent = false;

  template <Side kSide>
  KINEMA_DEVICE Tile tile(const Plan&, const Share<kSide>&, int) const {
    return {};
  }
  KINEMA_DEVICE void store_gradient(const Plan&, const Share<Side::queries>&, int, const Scores&) const {}
  KINEMA_DEVICE void store_correction(const Share<Side::queries>&, const float (&)[2], const float (&)[2],
                                      const float*) const {}
};

/// Each thread reads its own pairs from global memory. A plan with a bias has no bundles, so rows are positions.
class Bias {
 public:
  /// A warp's rows against a tile.
  struct Tile {
    Scores added;  ///< in base two

    /// The whole warp calls it.
    KINEMA_DEVICE bool hides_all() const {
      bool is_hidden = true;
      Scores::for_each([&](int n, int i) { is_hidden &= added[n][i] == -kInfinity; });
      return __all_sync(kAllLanes, is_hidden);
    }
    KINEMA_DEVICE float score(float product, float scale, int n, int i) const {
      return fmaf(product, scale, added[n][i]);
    }
    /// The score is first rounded as the forward pass rounded it, which matters beside a bias such as -1e9.
    KINEMA_DEVICE float score_less(float product, float scale, float log_sum, int n, int i) const {
      return score(product, scale, n, i) - log_sum;
    }
  };

  static constexpr bool kIsPresent = true;

  /// `result` is the forward pass's correction or the backward pass's gradient, if that is wanted.
  Bias(const View& bias, const View& result)
      : rows_{bias.data, {bias.stride(0), bias.stride(1), bias.stride(2)}, 0, bias.stride(3)},
        is_bool_(bias.dtype == DType::boolean),
        result_(result.as<float>()) {}

  template <Side kSide>
  KINEMA_DEVICE Tile tile(const Plan& plan, const Share<kSide>& share, int first) const {
    return is_bool_ ? read<uint8_t>(plan, share, first) : read<float>(plan, share, first);
  }

  KINEMA_DEVICE void store_gradient(const Plan& plan, const Share<Side::queries>& share, int first,
                                    const Scores& dscores) const {
    if (result_ == nullptr) return;
    const int query = share.own_row(0), key = first + Accumulator::column(0);
    float* const corner = result_ + share.query_number(query) * plan.keys + key;
    Scores::for_each([&](int n, int i) {
      const int down = i / 2 * 8, across = 8 * n + i % 2;
      if (query + down < plan.queries && key + across < plan.keys)
        corner[int64_t{down} * plan.keys + across] = dscores[n][i];
    });
  }

  /// From a running softmax's state, once the same thread has stored `log_sum`.
  KINEMA_DEVICE void store_correction(const Share<Side::queries>& share, const float (&top)[2], const float (&sum)[2],
                                      const float* log_sum) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float total = warp_reduce(sum[half], Plus(), 4);
      if (const int row = share.own_row(half); result_ != nullptr && lane_index() % 4 == 0 && share.has_own(row)) {
        const int64_t query = share.query_number(row);
        result_[query] = total == 0 ? 1 : power_of_two(log_sum[query] - top[half]) / total;
      }
    }
  }

 private:
  static KINEMA_DEVICE float in_base_two(uint8_t is_allowed) { return is_allowed != 0 ? 0 : -kInfinity; }
  static KINEMA_DEVICE float in_base_two(float bias) {
    return fabsf(bias) < kInfinity ? fminf(fmaxf(bias, -kLargestBias), kLargestBias) * kLog2E : bias;
  }

  /// Pairs past the ends are hidden.
  template <class T, Side kSide>
  KINEMA_DEVICE Tile read(const Plan& plan, const Share<kSide>& share, int first) const {
    constexpr bool kOwnsQueries = kSide == Side::queries;
    const int own = share.own_row(0), other = first + Accumulator::column(0);
    const int query = kOwnsQueries ? own : other, key = kOwnsQueries ? other : own;
    const T* const corner = share.template at<T>(rows_, query) + key;
    Tile tile;
    Scores::for_each([&](int n, int i) {
      const int row = i / 2 * 8, column = 8 * n + i % 2;
      const int down = kOwnsQueries ? row : column, across = kOwnsQueries ? column : row;
      const bool exists = query + down < plan.queries && key + across < plan.keys;
      tile.added[n][i] = in_base_two(exists ? corner[down * rows_.row_stride + across] : hidden<T>());
    });
    return tile;
  }

  template <class T>
  static KINEMA_DEVICE T hidden() {
    return static_cast<T>(std::is_same_v<T, float> ? -kInfinity : 0);
  }

  Rows rows_;
  bool is_bool_;
  float* result_;
};

/// Calls `f` with the problem's Bias, or with a NoBias.
template <class F>
void with_bias(const AttentionProblem& problem, const View& result, F f) {
  problem.mask.bias ? f(Bias(problem.mask.bias, result)) : f(NoBias());
}

/// A bias takes registers, so fewer blocks may be resident.
template <class Tile, class AnyBias>
inline constexpr int kResidentBlocks = AnyBias::kIsPresent ? 2 : Tile::kResidentBlocks;

}  // namespace kinema::kernels::cuda
