// What the two nearest-code searches share.
#pragma once

#include "kernels/common/tile.cuh"
#include "kernels/common/warp.cuh"
#include "kernels/vq/vq.h"

namespace kinema::kernels::cuda {

/// The nearest code so far to each of a warp's 16 vectors. The whole warp calls each function.
class NearestCodes {
 public:
  /// Starts from the first of a book's codes whose squared norm is a NaN, if there is one. Nothing is nearer.
  KINEMA_DEVICE void start(const float* norms, int padded_count) {
    Candidate found;
#pragma unroll 1
    for (int code = padded_count - 4 * (1 + lane_index()); code >= 0; code -= 4 * kWarp) {
      const float4 four = *reinterpret_cast<const float4*>(norms + code);
      if (isnan(four.x + four.y + four.z + four.w))
        found = {-kInfinity, code + (isnan(four.x) ? 0 : isnan(four.y) ? 1 : isnan(four.z) ? 2 : 3)};
    }
    best_[0] = best_[1] = warp_reduce(found, Nearer());
  }

  /// Takes the products with the codes from `first_code`. A thread meets its codes in rising order, so the first of
  /// equals stays.
  template <int kCount>
  KINEMA_DEVICE void meet(const Accumulator (&products)[kCount], const float* norms, int first_code) {
    const int own_code = first_code + Accumulator::column(0);
    const auto* own_norms = reinterpret_cast<const float2*>(norms + own_code);
#pragma unroll
    for (int n = 0; n < kCount; ++n) {
      const float2 norm = own_norms[4 * n];
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        const float distance = fmaf(-2, products[n][e], e % 2 == 0 ? norm.x : norm.y);
        if (distance < best_[e / 2].distance) best_[e / 2] = {distance, own_code + 8 * n + e % 2};
      }
    }
  }

  /// Writes those of the rows from `first_row` that exist, in one column of `index` [rows, books].
  KINEMA_DEVICE void store(int64_t* index, int64_t first_row, int64_t rows, int books) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int code = warp_reduce(best_[half], Nearer(), 4).code;
      const int64_t row = first_row + Accumulator::row(2 * half);
      if (lane_index() % 4 == 0 && row < rows) index[row * books] = code;
    }
  }

 private:
  struct Candidate {
    float distance = kInfinity;
    int code = 0;
  };

  struct Nearer {
    KINEMA_DEVICE Candidate operator()(Candidate a, Candidate b) const {
      return b.distance < a.distance || (b.distance == a.distance && b.code < a.code) ? b : a;
    }
  };

  Candidate best_[2];
};

/// Each book's squared norms are padded with infinities to a multiple of this.
inline constexpr int kCodesTile = 256;

/// Does nothing, and says so, unless the GPU and the shapes suit. `z` and `codes` are chunked.
bool nearest_code_on_hopper(const Context& context, const View& index, const View& z, const View& codes,
                            const float* norms);

}  // namespace kinema::kernels::cuda
