// A GEMM for a few rows. The weights are mma's 16-row operand and live in registers, and x is its 8-column one. Warps
// share out the depth, so a block reads each element of x once, straight into registers.
#pragma once

#include "kernels/decode/specialised.cuh"
#include "kernels/pointwise/specialised.cuh"

namespace kinema::kernels::cuda::jit {

/// Plane z of the grid takes layer z.
struct SkinnyCall {
  Release release;
  int rows, columns;
  const void *x, *addend;
  const float *gain, *shift;
  float inside, outside, argument;
  struct Layer {
    void* out;
    const void* weights;
    const float* bias;
  } layers[3];
  const char* ahead;
  int ahead_bytes;  ///< for each block
};

/// Of a block: its warps, and its tiles of 16 columns and of 8 rows.
template <int Depth, int Warps, int ColumnTiles, int RowTiles>
struct SkinnyTile {
  static constexpr int kDepth = Depth, kWarps = Warps, kColumnTiles = ColumnTiles, kRowTiles = RowTiles;
};

/// Volatile, so that it stays before the wait.
KINEMA_DEVICE uint4 fetch_weights(const void* at) {
  uint4 v;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(at));
  return v;
}

KINEMA_DEVICE void send_ahead([[maybe_unused]] const SkinnyCall& call) {
#if __CUDA_ARCH__ >= 900
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  if (call.ahead_bytes > 0 && threadIdx.x == 0) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(call.ahead + block * call.ahead_bytes),
                 "r"(call.ahead_bytes));
  }
#endif
}

/// Whole sectors of f32 give a lane terms 4 * member to 4 * member + 3, and those 16 later. The weights follow suit.
KINEMA_DEVICE uint4 in_order_of_floats(uint4 v) {
  const int group = lane_index() / 4, member = lane_index() % 4;
  const auto from = [&](int half, uint32_t even, uint32_t odd) {
    const int source = 4 * group + 2 * half + member / 2;
    even = __shfl_sync(kAllLanes, even, source), odd = __shfl_sync(kAllLanes, odd, source);
    return member % 2 == 1 ? odd : even;
  };
  return {from(0, v.x, v.z), from(0, v.y, v.w), from(1, v.x, v.z), from(1, v.y, v.w)};
}

template <class T>
KINEMA_DEVICE float2 load_pair(const void* array, int i) {
  if constexpr (!kHas<T>) {
    return {-0.0F, -0.0F};
  } else if constexpr (sizeof(T) == 4) {
    return __ldcg(reinterpret_cast<const float2*>(static_cast<const T*>(array) + i));
  } else {
    return widen_pair<T>(__ldcg(reinterpret_cast<const uint32_t*>(static_cast<const T*>(array) + i)));
  }
}

template <class T>
KINEMA_DEVICE void store_pair(void* array, int i, float2 pair) {
  if constexpr (sizeof(T) == 4) {
    __stwb(reinterpret_cast<float2*>(static_cast<T*>(array) + i), pair);
  } else {
    __stwb(reinterpret_cast<uint32_t*>(static_cast<T*>(array) + i), narrow_pair<T>(pair.x, pair.y));
  }
}

template <class Tile, bool kHasNorm, bool kCentres, int kFunction, class T, class X, class Addend, class Y>
__global__ void __launch_bounds__(kWarp* Tile::kWarps) skinny_gemm_kernel(const __grid_constant__ SkinnyCall call) {
  constexpr int kDepth = Tile::kDepth, kWarps = Tile::kWarps, kColumnTiles = Tile::kColumnTiles,
                kRowTiles = Tile::kRowTiles;
  constexpr int kThreads = kWarp * kWarps, kColumns = 16 * kColumnTiles, kRows = 8 * kRowTiles, kPitch = kColumns + 4;
  constexpr int kRuns = kDepth / kWarps / 32, kPairs = (kRows * kColumns / 2 - 1) / kThreads + 1;
  constexpr bool kIsWide = sizeof(X) == 4;
  __shared__ __align__(16) float sums[kWarps][kRows][kPitch];
  __shared__ __align__(16) float2 moments[kRows][kWarps];
  __shared__ float4 affine[2][kHasNorm ? kDepth / 4 : 1];

  start(call.release);
  const SkinnyCall::Layer& layer = call.layers[blockIdx.z];
  const unsigned warp = warp_index(), group = lane_index() / 4, member = lane_index() % 4;
  const int first_row = blockIdx.y * kRows, first_column = blockIdx.x * kColumns, first_term = warp * kRuns * 32;

  uint4 rows_of_weights[2 * kColumnTiles][kRuns];
#pragma unroll
  for (int m = 0; m < 2 * kColumnTiles; ++m) {
    const int64_t column = min(first_column + 8 * m + static_cast<int>(group), call.columns - 1);
    const T* row = static_cast<const T*>(layer.weights) + column * kDepth + first_term + 8 * member;
#pragma unroll
    for (int c = 0; c < kRuns; ++c) rows_of_weights[m][c] = fetch_weights(row + 32 * c);
  }
  send_ahead(call);

  // The pairs of neighbouring results that this thread finishes.
  struct Pair {
    int index;  ///< or -1
    float2 bias;
    SharedPointer<float2> sums;
  } pairs[kPairs];
#pragma unroll
  for (int i = 0; i < kPairs; ++i) {
    const int at = 2 * (threadIdx.x + i * kThreads), row = at / kColumns, column = first_column + at % kColumns;
    const bool exists = row < kRows && first_row + row < call.rows && column < call.columns;
    pairs[i] = {pinned(exists ? (first_row + row) * call.columns + column : -1),
                pinned(exists && layer.bias != nullptr ? load_pair<float>(layer.bias, column) : float2{}),
                SharedPointer(reinterpret_cast<float2*>(&sums[0][row % kRows][at % kColumns]))};
  }
  if constexpr (kHasNorm) {
#pragma unroll
    for (int i = threadIdx.x; i < kDepth / 4; i += kThreads) {
      affine[0][i] = __ldg(reinterpret_cast<const float4*>(call.gain) + i);
      affine[1][i] = __ldg(reinterpret_cast<const float4*>(call.shift) + i);
    }
    __syncthreads();
  }
  const auto ordered = [](uint4 v) { return kIsWide ? in_order_of_floats(v) : v; };
  Fragments weights[kColumnTiles][kRuns];
#pragma unroll
  for (int m = 0; m < kColumnTiles; ++m) {
#pragma unroll
    for (int c = 0; c < kRuns; ++c)
      weights[m][c] = pinned(Fragments::of(ordered(rows_of_weights[2 * m][c]), ordered(rows_of_weights[2 * m + 1][c])));
  }
  const uint4* x_at[kRowTiles];
#pragma unroll
  for (int r = 0; r < kRowTiles; ++r) {
    const int row = min(first_row + 8 * r + static_cast<int>(group), call.rows - 1);
    x_at[r] =
        pinned(reinterpret_cast<const uint4*>(static_cast<const X*>(call.x) + row * kDepth + first_term) + member);
  }
  void* const out = pinned(layer.out);
  const SharedPointer own_sums(&sums[warp][2 * member][group]);
  const SharedPointer own_moments(&moments[group][warp]);
  const SharedPointer row_moments(reinterpret_cast<float4*>(moments[group]));
  const SharedPointer own_affine(&affine[0][kHasNorm ? first_term / 4 + (kIsWide ? member : 2 * member) : 0]);

  await_inputs(call.release);
  Packed<X> x[kRowTiles][kRuns];
#pragma unroll
  for (int r = 0; r < kRowTiles; ++r) {
#pragma unroll
    for (int i = 0; i < kRuns * sizeof(X) / 2; ++i) {
      const uint4 words = __ldcg(x_at[r] + 4 * i);
      memcpy(reinterpret_cast<uint4*>(x[r]) + i, &words, sizeof words);
    }
  }
  float2 addends[kPairs];
#pragma unroll
  for (int i = 0; i < kPairs; ++i)
    addends[i] = pairs[i].index >= 0 ? load_pair<Addend>(call.addend, pairs[i].index) : load_pair<Absent>(nullptr, 0);

  if constexpr (kHasNorm) {
#pragma unroll
    for (int r = 0; r < kRowTiles; ++r) {
      float2 own{-0.0F, -0.0F};
#pragma unroll
      for (const Packed<X>& run : x[r]) own = Plus()(own, {sum_of(run.values()), dot(run.values(), run.values())});
      own_moments[8 * r * kWarps] = warp_reduce(own, Plus(), 4);
    }
    __syncthreads();
  }
#pragma unroll
  for (int r = 0; r < kRowTiles; ++r) {
    Packed<T> terms[kRuns];
    if constexpr (kHasNorm) {
      float sum = -0.0F, squares = -0.0F;
#pragma unroll
      for (int i = 0; i < kWarps / 2; ++i) {
        const float4 two = row_moments[4 * r * kWarps + i];
        sum += two.x + two.z, squares += two.y + two.w;
      }
      const float mean = kCentres ? sum * (1.0F / kDepth) : 0;
      float root = fmaf(squares, 1.0F / kDepth, fmaf(-mean, mean, call.inside));
      const bool is_constant = root < 1e-30F;
      asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(root));
      const float scale = is_constant ? 0 : root + call.outside;
#pragma unroll
      for (int c = 0; c < kRuns; ++c) {
        const auto of_run = [&](int first) {
          return joined(own_affine[first + 8 * c], own_affine[first + 8 * c + (kIsWide ? 4 : 1)]);
        };
        terms[c] = rounded<T>(
            multiply_add(multiply_add(x[r][c].values(), scale, -mean * scale), of_run(0), of_run(kDepth / 4)));
      }
    } else {
#pragma unroll
      for (int c = 0; c < kRuns; ++c) terms[c] = x[r][c];
    }
#pragma unroll
    for (int m = 0; m < kColumnTiles; ++m) {
      constexpr int kChains = kColumnTiles * kRowTiles > 1 ? 1 : kRuns < 4 ? kRuns : 4;  // hides mma's latency
      Accumulator chains[kChains];
#pragma unroll
      for (int c = 0; c < kRuns; ++c) {
        const auto& word = terms[c].word;
        weights[m][c].template multiply<T>(chains[c % kChains], {word[0], word[1], word[2], word[3]});
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
#pragma unroll
        for (int chain = 1; chain < kChains; ++chain) chains[0][i] += chains[chain][i];
        own_sums[(8 * r + i % 2) * kPitch + 16 * m + i / 2 * 8] = chains[0][i];
      }
    }
  }
  __syncthreads();

#pragma unroll
  for (int i = 0; i < kPairs; ++i) {
    if (pairs[i].index < 0) continue;
    float2 y = pairs[i].bias;
#pragma unroll
    for (int from = 0; from < kWarps; ++from) y = Plus()(y, pairs[i].sums[from * kRows * kPitch / 2]);
    y = {evaluate<kFunction, T>(y.x, call.argument, 0), evaluate<kFunction, T>(y.y, call.argument, 0)};
    store_pair<Y>(out, pairs[i].index, Plus()(y, addends[i]));
  }
}

}  // namespace kinema::kernels::cuda::jit
