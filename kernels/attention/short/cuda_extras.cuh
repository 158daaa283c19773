// The rotary table, the mask of keys, and dropout, for a block that has a whole head.
#pragma once

#include "kernels/attention/cuda_tiles.cuh"
#include "kernels/attention/short/cuda_shapes.cuh"

namespace kinema::kernels::cuda {

template <class T>
KINEMA_DEVICE uint32_t turned_word(float2 pair, float cosine, float sine) {
  const float2 result = turned(pair, cosine, sine);
  return narrow_pair<T>(result.x, result.y);
}

/// The table's row for a position, or for one in the padding any row.
KINEMA_DEVICE const float* turns_at(const HeadProblem& p, int position) {
  return p.rotary + min(position, max(p.queries, p.keys) - 1) * p.size;
}

/// The table for the chunks that a thread turns, in registers: it is the same for q, for k and for every head. The
/// warps share the rows evenly.
template <class T, int kRows, int kWarps>
class ChunkTurns {
 public:
  static constexpr int kChunks = kRows / kWarps / 2, kRegisters = 8 * kChunks;

  KINEMA_DEVICE explicit ChunkTurns(int warp) : warp_(warp) {}

  KINEMA_DEVICE void load(const HeadProblem& p) {
    const int column = min(lane_index() % 16 * 8, p.size - 8);
#pragma unroll
    for (int i = 0; i < 2 * kChunks; ++i) {
      float4& t = turns_[i / 2][i % 2];
      asm volatile("ld.global.nc.v4.f32 {%0, %1, %2, %3}, [%4];"  // volatile, so that it stays where it is
                   : "=f"(t.x), "=f"(t.y), "=f"(t.z), "=f"(t.w)
                   : "l"(turns_at(p, row(i / 2)) + column + i % 2 * 4));
    }
  }

  KINEMA_DEVICE void turn(const PanelMatrix<kRows>& matrix) const {
    const auto address = [&](int i) { return matrix.chunk(0, row(i), lane_index() % 16 / 2, lane_index() % 2); };
    uint4 chunks[kChunks];
#pragma unroll
    for (int i = 0; i < kChunks; ++i) chunks[i] = load_chunk(address(i));
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      const uint4 c = chunks[i];
      const float4 a = turns_[i][0], b = turns_[i][1];
      store_chunk(address(i),
                  {turned_word<T>(widen_pair<T>(c.x), a.x, a.y), turned_word<T>(widen_pair<T>(c.y), a.z, a.w),
                   turned_word<T>(widen_pair<T>(c.z), b.x, b.y), turned_word<T>(widen_pair<T>(c.w), b.z, b.w)});
    }
  }

 private:
  KINEMA_DEVICE int row(int i) const { return 2 * (warp_ * kChunks + i) + lane_index() / 16; }

  int warp_;
  float4 turns_[kChunks][2];
};

/// The table for a band, laid out as its sums are, so that one copy turns q and k forth and their gradients back.
template <class T>
class BandTurns {
 public:
  KINEMA_DEVICE explicit BandTurns(int first) : first_(first) {}

  KINEMA_DEVICE void load(const HeadProblem& p) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float* from = turns_at(p, first_ + Accumulator::row(2 * half)) + Accumulator::column(0);
#pragma unroll
      for (int n = 0; n < kHeadColumns / 8; ++n) {
        float2& t = turns_[n][half];
        t = {};
        if (8 * n >= kPanel && 8 * n >= p.size) continue;
        asm volatile("ld.global.nc.v2.f32 {%0, %1}, [%2];" : "=f"(t.x), "=f"(t.y) : "l"(from + 8 * n));
      }
    }
  }

  /// The whole warp calls it.
  template <int kRows>
  KINEMA_DEVICE void turn(const PanelMatrix<kRows>& matrix) const {
    WordBand<kHeadColumns> band;
#pragma unroll
    for (int step = 0; step < kHeadColumns / 16; ++step) band.steps[step] = load_step(matrix, first_, step);
    __syncwarp();
    store_band(matrix, first_, [&](int n, int half) {
      return turned_word<T>(widen_pair<T>(band(n, half)), turns_[n][half].x, turns_[n][half].y);
    });
  }

  KINEMA_DEVICE uint32_t turned_back(float2 pair, int n, int half) const {
    return turned_word<T>(pair, turns_[n][half].x, -turns_[n][half].y);
  }

 private:
  int first_;
  float2 turns_[kHeadColumns / 8][2];
};

/// Which keys exist and are valid. It is made before the wait for q and k and used after their product, which hides
/// its loads.
template <int kKeys>
class KeyMask {
 public:
  KINEMA_DEVICE KeyMask(const HeadProblem& p, Place at) {
    const int lane = thread_index_now() % kWarp;
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      const int key = kWarp * i + lane;
      valid_[i] = key < p.keys;
      if (valid_[i] && p.key_valid != nullptr) {
        valid_[i] = reinterpret_cast<const uint8_t*>(p.key_valid)[int64_t{at.outer} * p.keys + key];
      }
    }
  }

  /// Sets the scores of the other keys to minus infinity. The whole warp calls it.
  KINEMA_DEVICE void hide(SumBand<kKeys>& scores) const {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const uint32_t bits = __ballot_sync(kAllLanes, valid_[tile]);
      if (bits == kAllLanes) continue;
      const PairBits is_visible({bits, bits});
      Scores::for_each([&](int n, int i) {
        const int column = Scores::kCount * tile + n;
        if (column < kKeys / 8 && !is_visible(n, i)) scores.sums[column][i] = -kInfinity;
      });
    }
  }

 private:
  static constexpr int kTiles = (kKeys + kWarp - 1) / kWarp;

  uint32_t valid_[kTiles];
};

/// The pairs of a band that dropout takes. One block of random bits covers the same word of a step in four neighbouring
/// lanes, so lane w of the four draws word w. They compare before they trade, and one shuffle serves four steps.
template <int kKeys>
class Drops {
 public:
  /// For the band from query `first`.
  KINEMA_DEVICE void draw(const HeadProblem& p, const Philox& random, int sequence, int first) {
    const int word = lane_index() % 4;
    const int64_t query = p.query_number(sequence, first + Accumulator::row(word % 2 * 2));
    const uint64_t block = p.dropout.draw.offset / 8 + query * ((p.keys + 7) / 8) + word / 2;
    // Dropout::keeps for both halves of a word: subtract the threshold's low 15 bits, and let the top bits vote.
    const uint32_t threshold = p.dropout.threshold(), low_bits = (threshold & 0x7fff) * 0x10001;
    const uint32_t is_small = threshold < 0x8000 ? ~0U : 0;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const RandomBits bits = random(block + 2 * step);
#pragma unroll
      for (int lane = 0; lane < 4; ++lane) {
        const uint32_t x = bits.word[lane], y = (x | kSigns) - low_bits, kept = (x & y) | (is_small & (x | y));
        verdicts_[step / 4] |= (~kept & kSigns) >> (step % 4 * 4 + lane);
      }
    }
  }

  /// Makes the dropped weights negative. The whole warp calls it.
  KINEMA_DEVICE void mark(WordBand<kKeys>& weights) const {
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      const int first = i / 4 * 4, word = i % 4;
      const uint32_t own = __shfl_sync(kAllLanes, verdicts_[first / 4], word, 4) << lane_index() % 4;
#pragma unroll
      for (int step = 0; step < 4; ++step) weights.steps[first + step].word[word] |= own << 4 * step & kSigns;
    }
  }

 private:
  static constexpr int kSteps = kKeys / 16;

  uint32_t verdicts_[(kSteps + 3) / 4] = {};
};

/// Two weights, with zero for those that Drops marked.
template <class T>
KINEMA_DEVICE uint32_t without_drops(uint32_t word) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(word) : "r"(0));
  } else {
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(word) : "r"(0));
  }
  return word;
}

}  // namespace kinema::kernels::cuda
