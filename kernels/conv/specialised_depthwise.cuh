// Depthwise convolution with its filter's size, channels and types known. A thread takes one pack of channels in a run
// of neighbouring pixels, which share most of what their taps meet. The runs above and below are in the same block or
// the next, so they find each other's pixels in the caches.
#pragma once

#include "kernels/jit/chains.cuh"

namespace kinema::kernels::cuda::jit {

inline constexpr int kRun = 4;

/// A block's threads form rows of so many packs.
constexpr int depthwise_lanes(int64_t channels) { return channels > 16 * kPack ? 32 : channels > 4 * kPack ? 16 : 4; }

/// The runs of all images, numbered along their lines.
struct RunGrid {
  Divisor<int> across, height;  ///< runs in a line, and lines in an image
  int width, count;
};

template <int Channels, int Rows, int Columns>
struct Runs {
  static constexpr int kChannels = Channels, kRows = Rows, kColumns = Columns, kSpan = kRun + kColumns - 1;
  static constexpr int kLanes = depthwise_lanes(kChannels), kLevels = kBlock / kLanes;

  int x, y, width, height;
  int64_t origin;  ///< of its first pixel's pack

  KINEMA_DEVICE Runs(const RunGrid& grid, int run, int channel) : width(grid.width), height(grid.height.value()) {
    x = grid.across.peel(run) * kRun;
    origin = int64_t{run * width + x} * kChannels + channel;
    y = grid.height.peel(run);
  }

  KINEMA_DEVICE bool has(int pixel) const { return x + pixel < width; }
  KINEMA_DEVICE int64_t element(int pixel) const { return origin + pixel * kChannels; }

  /// The run's own pixels, and zeros past the line's end.
  template <class T>
  KINEMA_DEVICE void fetch_own(Packed<T> (&pixels)[kRun], const void* image) const {
#pragma unroll
    for (int i = 0; i < kRun; ++i) pixels[i] = has(i) ? fetch<T>(image, element(i)) : Packed<T>{};
  }

  /// What row `row` of the filter meets, with its padding.
  template <class T>
  KINEMA_DEVICE void fetch_span(Packed<T> (&pixels)[kSpan], const void* image, int row) const {
    const int down = row - kRows / 2;
    const int64_t line = int64_t{down * width} * kChannels;
#pragma unroll
    for (int i = 0; i < kSpan; ++i) {
      const int right = i - kColumns / 2;
      const bool is_inside = y + down >= 0 && y + down < height && (right >= 0 || x + right >= 0) && has(right);
      pixels[i] = is_inside ? fetch<T>(image, line + element(right)) : Packed<T>{};
    }
  }
};

struct DepthwiseCall {
  void* y;
  const void *x, *addend;
  const float *filter, *bias;
  RunGrid grid;
};

/// Block (x, y) has band y of the channels.
template <class Run, bool kReversed, class Y, class X, class Addend>
__global__ void __launch_bounds__(kBlock, 2) depthwise_run_kernel(const DepthwiseCall call) {
  constexpr int kTaps = Run::kRows * Run::kColumns;
  const int lane = threadIdx.x % Run::kLanes, level = threadIdx.x / Run::kLanes;
  // A thread past either end does the last one's fetches, since the barrier needs every thread.
  const int number = blockIdx.x * Run::kLevels + level, wanted = (blockIdx.y * Run::kLanes + lane) * kPack;
  const int channel = min(wanted, Run::kChannels - kPack);
  const Run run(call.grid, min(number, call.grid.count - 1), channel);
  Packed<X> x[Run::kRows][Run::kSpan];
#pragma unroll
  for (int row = 0; row < Run::kRows; ++row) run.fetch_span(x[row], call.x, row);

  // From global memory the compiler would load the weights early too, and run out of registers.
  __shared__ float4 weights[kTaps][2][Run::kLanes];
#pragma unroll
  for (int top = 0; top < 2 * kTaps; top += Run::kLevels) {
    const int i = top + level, tap = kReversed ? kTaps - 1 - i / 2 : i / 2;
    if (i >= 2 * kTaps) continue;
    weights[i / 2][i % 2][lane] = reinterpret_cast<const float4*>(call.filter + tap * Run::kChannels + channel)[i % 2];
  }
  __syncthreads();
  if (number >= call.grid.count || wanted != channel) return;

  Pack sums[kRun] = {};
#pragma unroll
  for (int tap = 0; tap < kTaps; ++tap) {
    const Pack weight = joined(weights[tap][0][lane], weights[tap][1][lane]);
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      sums[i] = multiply_add(x[tap / Run::kColumns][i + tap % Run::kColumns].values(), weight, sums[i]);
    }
  }
  Packed<Addend> addend[kRun];
  run.fetch_own(addend, call.addend);
  const Pack bias = call.bias != nullptr ? parameters(call.bias + channel) : 0;
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    if (run.has(i)) store<Y>(call.y, run.element(i), sums[i] + bias + addend[i].values());
  }
}

struct TapsCall {
  float* dfilter;
  const void *x, *dy;
  RunGrid grid;
};

/// The sums for one row of the filter.
template <class Run>
struct TapSums {
  static constexpr int kSums = Run::kColumns;
  float* dfilter;

  KINEMA_DEVICE void finish(unsigned row, int channel, const float* sums) const {
#pragma unroll
    for (int k = 0; k < kSums; ++k) dfilter[(row * kSums + k) * Run::kChannels + channel] = sums[k];
  }
};

/// A block takes one row of the filter, for a band of channels and piece y of the runs. Neighbouring blocks take its
/// other rows, and so share the cache.
template <class Run, class X, class Dy>
__global__ void __launch_bounds__(kBlock, 2) depthwise_taps_kernel(const TapsCall call, float* parts) {
  const int row = blockIdx.x % Run::kRows, left = blockIdx.x / Run::kRows * Run::kLanes * kPack;
  const int channel = left + threadIdx.x % Run::kLanes * kPack, end = channel < Run::kChannels ? call.grid.count : 0;
  Pack sums[Run::kColumns] = {};
#pragma unroll 1
  for (int number = blockIdx.y * Run::kLevels + threadIdx.x / Run::kLanes; number < end;
       number += gridDim.y * Run::kLevels) {
    const Run run(call.grid, number, channel);
    Packed<Dy> dy[kRun];
    Packed<X> x[Run::kSpan];
    run.fetch_own(dy, call.dy);
    run.fetch_span(x, call.x, row);
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (!run.has(i)) continue;
#pragma unroll
      for (int k = 0; k < Run::kColumns; ++k) sums[k] = multiply_add(x[i + k].values(), dy[i].values(), sums[k]);
    }
  }
  leave_sums<Run::kChannels, Run::kLanes, Run::kLevels>(TapSums<Run>{call.dfilter}, parts, row, left, sums);
}

}  // namespace kinema::kernels::cuda::jit
