// One query a head against a short cache, which is on the chip before the query arrives. A warp takes a tile of 32
// keys, and one more takes the newest. kParts blocks share a head: all compute the scores and each a part of the
// output, so nothing has to be combined between them.
#pragma once

#include "kernels/decode/specialised.cuh"

namespace kinema::kernels::cuda::jit {

struct CachedAttentionCall {
  Release release;
  int capacity;
  float scale;  ///< times log2(e)
  void* out;
  const void *q, *key, *value;            ///< [sequences, head size]
  void *keys, *values;                    ///< [sequences, capacity, head size]
  const int64_t* position;                ///< null if the cache is whole, and there is no newest key
  const int32_t *row_starts, *key_tiles;  ///< null if dense
};

inline constexpr int kTileKeys = 32, kMostWarps = 16;

/// A warp's sums, relative to its largest score. They are followed in shared memory by a tile for each warp.
template <int kDims>
struct alignas(128) WarpResults {
  float weighted[kMostWarps][kDims + 8];
  float2 top_and_sum[kMostWarps];
};

template <int kHead, int kDims, bool kKeysInRegisters>
struct CacheTile {
  uint16_t keys[kKeysInRegisters ? 1 : kTileKeys][kHead], values[kTileKeys][kDims + 8];
};

KINEMA_DEVICE float two_to(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// One redux, on integers that are ordered as the floats are, in place of five shuffles.
KINEMA_DEVICE float warp_max(float value) {
  const auto ordered = [](int bits) { return bits ^ (bits >> 31 & 0x7fffffff); };
  return __int_as_float(ordered(__reduce_max_sync(kAllLanes, ordered(__float_as_int(value)))));
}

/// Starts copying the first kColumns of `count` rows, and fills the other rows with zeros. A cache is read once a
/// token, so it leaves L2 first, and does not push the weights out.
template <int kColumns, int kHead, int kPitch>
KINEMA_DEVICE void copy_rows(uint16_t (&to)[kTileKeys][kPitch], const uint16_t* from, int count) {
  constexpr int kChunks = kColumns / 8;
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
#pragma unroll
  for (int i = 0; i < kChunks; ++i) {
    const int chunk = kWarp * i + lane_index(), row = chunk / kChunks, column = chunk % kChunks * 8;
    asm volatile(
        "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(shared_address(&to[row][column])),
        "l"(from + min(row, count - 1) * kHead + column), "r"(row < count ? 16 : 0), "l"(policy)
        : "memory");
  }
}

template <class T, int kHead, int kParts>
class CachedHead {
 public:
  static constexpr bool kInRegisters = kParts > 1;  ///< for few sequences, whose blocks have registers to spare
  static constexpr int kDims = kHead / kParts, kPitch = kDims + 8, kRuns = kHead / 32;
  using Results = WarpResults<kDims>;
  using Tile = CacheTile<kHead, kDims, kInRegisters>;

  KINEMA_DEVICE explicit CachedHead(const CachedAttentionCall& call) : call_(call) {}

  KINEMA_DEVICE void run() {
    for (int i = threadIdx.x; i < kMostWarps * kPitch; i += blockDim.x) (&results_.weighted[0][0])[i] = 0;
    if (threadIdx.x < kMostWarps) results_.top_and_sum[threadIdx.x] = {kLowest, 0};
    __syncthreads();
    const Share early = kInRegisters ? share() : Share{};

    call_.position != nullptr&& warp_ == blockDim.x / kWarp - 1 ? attend_to_newest() : attend_to_tile();
    __syncthreads();
    if (threadIdx.x >= 2 * kDims) return;
    const auto [softmaxes, parts, pair] = kInRegisters ? early : share();

    float2 each[4], weighted{};
#pragma unroll
    for (int i = 0; i < 4; ++i) each[i] = softmaxes[4 * i];
    const float top = warp_max(fmaxf(fmaxf(each[0].x, each[1].x), fmaxf(each[2].x, each[3].x)));
    float sum = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float weight = two_to(each[i].x - top);
      const float2 two = parts[2 * i * kPitch];
      sum += weight * each[i].y;
      weighted = {weighted.x + weight * two.x, weighted.y + weight * two.y};
    }
    float inverse = warp_reduce(sum, Plus(), 4) + 1e-30F;  // a query that sees no key gives zeros
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(inverse));
    weighted = warp_reduce(weighted, Plus(), 4);
    if (pair >= 0) static_cast<uint32_t*>(call_.out)[pair] = narrow_pair<T>(weighted.x * inverse, weighted.y * inverse);
  }

 private:
  static constexpr float kLowest = -3e38F;  ///< finite, so that it is no NaN less itself

  /// Of adding up the warps' results. Four lanes share a pair of outputs, and each sums every fourth warp's part.
  struct Share {
    SharedPointer<float2> softmaxes, parts;
    int pair;  ///< that this thread stores, or -1
  };

  KINEMA_DEVICE Share share() const {
    const int own = static_cast<int>(threadIdx.x / 4);
    return {SharedPointer(&results_.top_and_sum[member_]),
            SharedPointer(reinterpret_cast<float2*>(results_.weighted[member_]) + own % (kDims / 2)),
            pinned(member_ == 0 ? (sequence_ * kHead + part_ * kDims) / 2 + own : -1)};
  }

  /// Of the cache: the first key that is not in it yet.
  KINEMA_DEVICE int end() const {
    return call_.position == nullptr ? call_.capacity
                                     : static_cast<int>(max(min(__ldg(call_.position), call_.capacity - 1L), 0L));
  }

  /// Number `index` of those that the query meets, or one that lies past the end.
  KINEMA_DEVICE int tile_at(int index, int end) const {
    if (call_.key_tiles == nullptr) return index;
    const int row = end / kTileKeys, at = __ldg(call_.row_starts + row) + index;
    return at < __ldg(call_.row_starts + row + 1) ? __ldg(call_.key_tiles + at) : row + 1;
  }

  KINEMA_DEVICE void attend_to_newest() {
    constexpr int kPairs = kHead / 2 / kWarp;
    const int position = end(), first = pinned(sequence_ * kHead / 2 + lane_index());
    const bool is_seen = __any_sync(kAllLanes, tile_at(lane_index(), position) == position / kTileKeys);
    const int64_t place = pinned((int64_t{sequence_} * call_.capacity + position) * kHead / 2 + lane_index());

    await_inputs(call_.release);
    const auto fetch = [&](const void* array, int i) {
      return __ldcg(static_cast<const uint32_t*>(array) + first + kWarp * i);
    };
    uint32_t q[kPairs], k[kPairs], v[kPairs];
#pragma unroll
    for (int i = 0; i < kPairs; ++i) q[i] = fetch(call_.q, i), k[i] = fetch(call_.key, i), v[i] = fetch(call_.value, i);
    float score = 0;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      if (part_ == 0) {
        static_cast<uint32_t*>(call_.keys)[place + kWarp * i] = k[i];
        static_cast<uint32_t*>(call_.values)[place + kWarp * i] = v[i];
      }
      const float2 a = widen_pair<T>(q[i]), b = widen_pair<T>(k[i]);
      score += a.x * b.x + a.y * b.y;
      const unsigned column = 2 * (lane_index() + kWarp * i);
      if (is_seen && column / kDims == part_)
        *reinterpret_cast<float2*>(&results_.weighted[warp_][column % kDims]) = widen_pair<T>(v[i]);
    }
    score = warp_reduce(score);
    if (is_seen && lane_index() == 0) results_.top_and_sum[warp_] = {score * call_.scale, 1};
  }

  KINEMA_DEVICE void attend_to_tile() {
    Tile& tile = reinterpret_cast<Tile*>(&results_ + 1)[warp_];
    const int limit = end(), first_key = tile_at(warp_, limit) * kTileKeys, count = min(limit - first_key, kTileKeys);
    if (count <= 0) return await_inputs(call_.release);
    const int64_t origin = (int64_t{sequence_} * call_.capacity + first_key) * kHead;
    const uint16_t* const cached_keys = static_cast<const uint16_t*>(call_.keys) + origin;

    // Odd groups take the runs of 32 dimensions in another order, which spares a plain copy of the keys its bank
    // conflicts. Odd columns of mma's other operand hold q in that order.
    const auto run_at = [&](int c) { return 32 * (c ^ group_ % 2) + 8 * member_; };
    Fragments keys[2][kRuns];
    const auto key_fragments = [&](int half, int c) {
      const auto row = [&](int key, int c) {
        if constexpr (kInRegisters) {
          return __ldcg(reinterpret_cast<const uint4*>(cached_keys + min(key, count - 1) * kHead + run_at(c)));
        } else {
          return *reinterpret_cast<const uint4*>(&tile.keys[key][run_at(c)]);
        }
      };
      return Fragments::of(row(16 * half + 2 * group_, c), row(16 * half + 2 * group_ + 1, c));
    };
    FragmentA values[2][kDims / 16];
    const int lane = lane_index();
    const uint32_t values_at = pinned(shared_address(&tile.values[lane / 16 * 8 + lane % 8][lane & 8]));
    const auto value_fragment = [&](int half, int m) {
      return load_matrices<true>(values_at + 32 * (half * kPitch + m));
    };

    if constexpr (!kInRegisters) copy_rows<kHead, kHead>(tile.keys, cached_keys, count);
    copy_rows<kDims, kHead>(tile.values, static_cast<const uint16_t*>(call_.values) + origin + part_ * kDims, count);
    commit_copies();
    if constexpr (kInRegisters) {
#pragma unroll
      for (int i = 0; i < 2 * kRuns; ++i) keys[i / kRuns][i % kRuns] = key_fragments(i / kRuns, i % kRuns);
#pragma unroll
      for (int i = 0; i < 2 * kRuns; ++i) keys[i / kRuns][i % kRuns] = pinned(keys[i / kRuns][i % kRuns]);
    }
    wait_for_copies();
    __syncwarp();
#pragma unroll
    for (int i = 0; kInRegisters && i < kDims / 8; ++i) values[i % 2][i / 2] = value_fragment(i % 2, i / 2);
    const uint16_t* const query = static_cast<const uint16_t*>(call_.q) + sequence_ * kHead;
    const uint16_t *const even_runs = pinned(query + run_at(0)), *const odd_runs = pinned(query + run_at(1));
    const SharedPointer own_weighted(&results_.weighted[warp_][member_ % 2 * 8 + group_]);
    const SharedPointer own_softmax(&results_.top_and_sum[warp_]);

    await_inputs(call_.release);
    uint4 q[kRuns];
#pragma unroll
    for (int c = 0; c < kRuns; ++c)
      q[c] = __ldcg(reinterpret_cast<const uint4*>((c % 2 == 1 ? odd_runs : even_runs) + c / 2 * 64));
    float scores[4];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Accumulator sums[2];
#pragma unroll
      for (int c = 0; c < kRuns; ++c)
        (kInRegisters ? keys[half][c] : key_fragments(half, c)).template multiply<T>(sums[c % 2], q[c]);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float score = group_ % 2 == 1 ? sums[0][2 * i + 1] + sums[1][2 * i + 1] : sums[0][2 * i] + sums[1][2 * i];
        scores[2 * half + i] = static_cast<int>(16 * half + 2 * group_ + i) < count ? score * call_.scale : kLowest;
      }
    }
    const float top = warp_max(fmaxf(fmaxf(scores[0], scores[1]), fmaxf(scores[2], scores[3])));
    float sum = 0;
    Accumulator weighted[kDims / 16];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float even = two_to(scores[2 * half] - top), odd = two_to(scores[2 * half + 1] - top);
      const uint32_t two = narrow_pair<T>(even, odd);
      const FragmentB weights{
          {__shfl_sync(kAllLanes, two, 4 * member_), __shfl_sync(kAllLanes, two, 16 + 4 * member_)}};
      sum += even + odd;
#pragma unroll
      for (int m = 0; m < kDims / 16; ++m)
        mma<T>(weighted[m], kInRegisters ? values[half][m] : value_fragment(half, m), weights);
    }
#pragma unroll
    for (int distance = 4; distance < kWarp; distance *= 2) sum += exchange(sum, distance);
    own_softmax[0] = {top, sum};
#pragma unroll
    for (int m = 0; m < kDims / 16; ++m) own_weighted[16 * m] = member_ % 2 == 1 ? weighted[m][2] : weighted[m][0];
  }

  const CachedAttentionCall& call_;
  Results& results_ = *shared_memory<Results>();
  const unsigned warp_ = __shfl_sync(kAllLanes, warp_index(), 0), group_ = lane_index() / 4, member_ = lane_index() % 4;
  const int part_ = blockIdx.x % kParts, sequence_ = blockIdx.x / kParts;
};

/// With many sequences, few registers leave room on the multiprocessor for the kernels before and after.
template <class T, int kHead, int kParts>
__global__ void __maxnreg__(kParts > 1 ? 128 : 64)
    cached_attention_kernel(const __grid_constant__ CachedAttentionCall call) {
  start(call.release);
  CachedHead<T, kHead, kParts>(call).run();
}

}  // namespace kinema::kernels::cuda::jit
