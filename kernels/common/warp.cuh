// Scans over a warp or a block, and reductions over teams of threads. Their order is fixed.
#pragma once

#include "kernels/common/launch.cuh"

namespace kinema::kernels::cuda {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// Passes over a NaN.
struct Larger {
  KINEMA_DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
};

/// The sum over this lane and those before it.
template <class T>
KINEMA_DEVICE T warp_scan(T value) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const T earlier = __shfl_up_sync(kAllLanes, value, distance);
    if (lane_index() >= distance) value += earlier;
  }
  return value;
}

template <class T>
struct Scan {
  T before;  ///< the sum over the threads before this one
  T total;
};

/// The whole block, of kBlock threads, calls it.
template <class T>
KINEMA_DEVICE Scan<T> block_scan(T value) {
  __shared__ T totals[kBlock / kWarp];
  const T through = warp_scan(value), earlier = __shfl_up_sync(kAllLanes, through, 1);
  if (lane_index() == kWarp - 1) totals[warp_index()] = through;
  __syncthreads();
  Scan<T> scan{lane_index() > 0 ? earlier : 0, 0};
  for (int warp = 0; warp < kBlock / kWarp; ++warp) {
    if (warp == warp_index()) scan.before += scan.total;
    scan.total += totals[warp];
  }
  __syncthreads();
  return scan;
}

/// A block of kBlock threads, divided into equal teams that each take a row.
class Teams {
 public:
  /// The smallest teams with at least `wanted` threads, or else the whole block.
  explicit Teams(int64_t wanted)
      : shift_(std::bit_width(static_cast<unsigned>(std::clamp<int64_t>(wanted, 1, kBlock) - 1))) {}

  __host__ __device__ int size() const { return 1 << shift_; }
  __host__ __device__ int per_block() const { return kBlock >> shift_; }
  /// A team for each row.
  Grid grid(int64_t rows) const { return {ceil_div(rows, per_block())}; }

  KINEMA_DEVICE int member() const { return threadIdx.x & (size() - 1); }
  KINEMA_DEVICE int index_in_block() const { return threadIdx.x >> shift_; }
  KINEMA_DEVICE int64_t index() const { return thread_index() >> shift_; }

  /// Gives each member its team's result. The whole block calls it.
  template <class T, class Combine = Plus>
  KINEMA_DEVICE T reduce(T value, Combine combine = {}) const {
    value = warp_reduce(value, combine, size());
    if (size() <= kWarp) return value;
    __shared__ T of_warp[kBlock / kWarp];
    if (lane_index() == 0) of_warp[warp_index()] = value;
    __syncthreads();
    const int warps = size() / kWarp, first = warp_index() & -warps;
    value = of_warp[first];
#pragma unroll 1
    for (int warp = 1; warp < warps; ++warp) value = combine(value, of_warp[first + warp]);
    __syncthreads();
    return value;
  }

 private:
  int shift_;
};

}  // namespace kinema::kernels::cuda
