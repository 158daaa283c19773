// The kernels that walk memory for a chain. A chain is the work on one pack: a struct that adds types and arithmetic,
// but no data, to the plain struct of addresses and numbers that the host fills in.
#pragma once

#include "kernels/jit/packed.cuh"

namespace kinema::kernels::cuda::jit {

/// A thread calls `chain(pack)` once and ends. A loop, or more packs a thread, is slower.
template <class Chain>
__global__ void __launch_bounds__(kBlock) flat_kernel(const Chain chain, unsigned packs) {
  const unsigned pack = blockIdx.x * kBlock + threadIdx.x;
  if (pack < packs) chain(pack);
}

/// For operands that are not in packs. A thread fetches `chain.inputs(i)` for kAhead elements a block apart, so that a
/// warp's accesses are neighbours, and then calls `chain.apply(i, inputs)`.
template <class Chain, int kAhead>
__global__ void __launch_bounds__(kBlock) element_kernel(const Chain chain, unsigned count) {
  const auto element = [](int i) { return (blockIdx.x * kAhead + i) * kBlock + threadIdx.x; };
  if (element(kAhead - 1) < count) {
    decltype(chain.inputs(0)) inputs[kAhead];
#pragma unroll
    for (int i = 0; i < kAhead; ++i) inputs[i] = chain.inputs(element(i));
#pragma unroll
    for (int i = 0; i < kAhead; ++i) chain.apply(element(i), inputs[i]);
  } else {
#pragma unroll 1
    for (unsigned i = element(0); i < count; i += kBlock) chain.apply(i, chain.inputs(i));
  }
}

// Sums down the columns of [groups, rows, width]. `Totals` has kSums of them for each column, and is given the finished
// ones by `finish(group, column, sums)`. Block (x, y, z) of a grid has piece y of its group's rows.

/// Adds up a block's sums. Its threads form kLevels rows of kLanes, whose packs start at column `left`. If the block's
/// piece is the only one they are finished; otherwise they go to `parts`, [groups, pieces, kSums, kWidth].
template <int kWidth, int kLanes, int kLevels, class Totals>
KINEMA_DEVICE void leave_sums(const Totals& totals, float* parts, unsigned group, int left,
                              const Pack (&sums)[Totals::kSums]) {
  constexpr int kSums = Totals::kSums, kColumns = kLanes * kPack, kThreads = kLanes * kLevels;
  constexpr int kOwn = (kColumns + kThreads - 1) / kThreads;
  __shared__ __align__(16) float shared[kLevels * kColumns];
  float own[kOwn][kSums] = {};
#pragma unroll
  for (int k = 0; k < kSums; ++k) {
    if (k > 0) __syncthreads();
    float4* const slot = reinterpret_cast<float4*>(shared) + 2 * threadIdx.x;
    slot[0] = {sums[k][0], sums[k][1], sums[k][2], sums[k][3]};
    slot[1] = {sums[k][4], sums[k][5], sums[k][6], sums[k][7]};
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const int column = threadIdx.x + i * kThreads;
      if (column >= kColumns) continue;
#pragma unroll
      for (int level = 0; level < kLevels; ++level) own[i][k] += shared[level * kColumns + column];
    }
  }
  const int64_t piece = group * gridDim.y + blockIdx.y;
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    const int column = left + threadIdx.x + i * kThreads;
    if (column >= min(left + kColumns, kWidth)) continue;
    if (gridDim.y == 1) {
      totals.finish(group, column, own[i]);
    } else {
#pragma unroll
      for (int k = 0; k < kSums; ++k) parts[(piece * kSums + k) * kWidth + column] = own[i][k];
    }
  }
}

inline constexpr int kTotalColumns = 16;

/// Adds up those parts. They are few and in the cache, so the cost is latency: a block takes only kTotalColumns of one
/// group, and a thread has all its loads in flight at once.
template <class Totals>
__global__ void __launch_bounds__(kBlock) total_kernel(const Totals totals, const float* parts, int pieces, int width) {
  constexpr int kSums = Totals::kSums, kLanes = kSums * kTotalColumns / 4, kLevels = kBlock / kLanes, kAhead = 8;
  static_assert(kWarp % kLanes == 0);
  const auto add = [](float4& a, const float4& b) { a = {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; };
  const int lane = threadIdx.x % kLanes, left = blockIdx.x * kTotalColumns, column = left + 4 * lane % kTotalColumns;
  parts += (int64_t{blockIdx.z} * pieces * kSums + 4 * lane / kTotalColumns) * width + column;
  float4 sum{};
#pragma unroll 1
  for (int top = threadIdx.x / kLanes; top < pieces && column < width; top += kAhead * kLevels) {
    float4 part[kAhead] = {};
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      const int piece = top + i * kLevels;
      if (piece < pieces) part[i] = *reinterpret_cast<const float4*>(parts + int64_t{piece} * kSums * width);
    }
#pragma unroll
    for (int i = 0; i < kAhead; ++i) add(sum, part[i]);
  }
#pragma unroll
  for (int distance = kLanes; distance < kWarp; distance *= 2) add(sum, exchange(sum, distance));

  __shared__ __align__(16) float of_warp[kBlock / kWarp][kSums * kTotalColumns];
  if (lane_index() < kLanes) reinterpret_cast<float4*>(of_warp[warp_index()])[lane] = sum;
  __syncthreads();
  if (threadIdx.x >= min(kTotalColumns, width - left)) return;
  float sums[kSums] = {};
#pragma unroll
  for (int k = 0; k < kSums; ++k) {
#pragma unroll
    for (const auto& warp : of_warp) sums[k] += warp[k * kTotalColumns + threadIdx.x];
  }
  totals.finish(blockIdx.z, left + threadIdx.x, sums);
}

/// For a chain with column sums, or with constants by column. A thread keeps one pack of columns and walks down the
/// rows, kAhead at a time; block (x, y, z) has band x, of kLanes packs, in group z. Besides being a `Totals`, the chain
/// has
///   constants(group, column)              what is the same down a column
///   inputs(element)                       every fetch, and no arithmetic on what is fetched
///   apply(element, constants, inputs, sums)
/// Sums ask for only one block a multiprocessor, or ptxas would save registers by delaying the fetches.
template <class Chain, int kWidth, int kLanes, int kLevels, int kAhead>
__global__ void __launch_bounds__(kLanes* kLevels, Chain::kSums > 0 ? 1 : 0)
    strip_kernel(const Chain chain, unsigned rows, float* parts) {
  constexpr int kBand = kLanes * kPack, kTile = kAhead * kLevels;
  const int left = blockIdx.x * kBand, column = left + threadIdx.x % kLanes * kPack;
  Pack sums[Chain::kSums > 0 ? Chain::kSums : 1] = {};
  if (kWidth % kBand == 0 || column < kWidth) {
    const auto constants = chain.constants(blockIdx.z, column);
    const unsigned end = (blockIdx.z + 1) * rows;
    unsigned row = blockIdx.z * rows + blockIdx.y * kTile + threadIdx.x / kLanes;
    const auto element = [&](int i) { return int64_t{row} * kWidth + column + int64_t{i} * kLevels * kWidth; };
#pragma unroll 1
    for (; row + (kAhead - 1) * kLevels < end; row += gridDim.y * kTile) {
      decltype(chain.inputs(0)) inputs[kAhead];
#pragma unroll
      for (int i = 0; i < kAhead; ++i) inputs[i] = chain.inputs(element(i));
#pragma unroll
      for (int i = 0; i < kAhead; ++i) chain.apply(element(i), constants, inputs[i], sums);
    }
#pragma unroll 1
    for (; kAhead > 1 && row < end; row += kLevels) chain.apply(element(0), constants, chain.inputs(element(0)), sums);
  }
  if constexpr (Chain::kSums > 0) leave_sums<kWidth, kLanes, kLevels>(chain, parts, blockIdx.z, left, sums);
}

}  // namespace kinema::kernels::cuda::jit
