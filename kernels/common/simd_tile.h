// Products of small tiles held in the cache, for kernels that fuse other work between them. Included once a target.
//
// Operands are packed into 32-bit words, stored as floats. A word is one f32 or, with kPairs, two bf16 that are
// neighbours along the summed axis: AVX-512's bf16 dot product takes those at up to twice the rate.
#if defined(KINEMA_SIMD_TILE_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KINEMA_SIMD_TILE_H
#undef KINEMA_SIMD_TILE_H
#else
#define KINEMA_SIMD_TILE_H
#endif

#include "kernels/common/onednn.h"
#include "kernels/common/simd.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {

inline constexpr bool kManyRegisters = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64;
inline constexpr int kTile = 32;
inline constexpr int kRowGroup = 4;  ///< products, and so packed tiles, have a multiple of this many rows

/// How many of `total` rows are in the tile that starts at row `first`.
inline int rows_in_tile(int64_t total, int64_t first) {
  return static_cast<int>(std::min<int64_t>(kTile, total - first));
}

inline bool packs_pairs(DType dtype) { return HWY_TARGET == HWY_AVX3 && dtype == DType::bf16 && onednn::has_bf16(); }

/// Calls `body` with std::true_type if tiles of `dtype` are packed as pairs, else with std::false_type.
template <class Body>
void with_packing([[maybe_unused]] DType dtype, const Body& body) {
#if HWY_TARGET == HWY_AVX3
  if (packs_pairs(dtype)) return body(std::true_type());
#endif
  body(std::false_type());
}

/// sum + a * b in each lane or, with kPairs, the sum and the products of both halves.
template <bool kPairs>
HWY_INLINE Floats dot(Floats a, Floats b, Floats sum) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (kPairs) {
    // In assembly because the instruction is not part of this target: with_packing has checked for it.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw.raw) : "v"(a.raw.raw), "v"(b.raw.raw));
    return sum;
  }
#endif
  return multiply_add(a, b, sum);
}

/// Lane i is the sum of the lanes of vectors[i], which are used up.
HWY_INLINE Floats sums_of_lanes(Floats (&vectors)[kLanes]) {
#pragma GCC unroll 4
  for (int count = kLanes / 2; count > 0; count /= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < count; ++i) {
      vectors[i] = even_lanes(vectors[2 * i], vectors[2 * i + 1]) + odd_lanes(vectors[2 * i], vectors[2 * i + 1]);
    }
  }
  return vectors[0];
}

/// The word (low, high) in each lane, rounded to bf16 with ties away from zero.
HWY_INLINE Floats pair_of(Floats low, Floats high) {
  const WordTag words;
  const auto half = hn::Set(words, 0x8000);
  const auto first = hn::ShiftRight<16>(hn::Add(hn::BitCast(words, low.raw), half));
  const auto second = hn::Add(hn::BitCast(words, high.raw), half);
  return hn::BitCast(FloatTag(), hn::OrAnd(first, second, hn::Set(words, 0xffff0000)));
}

#if HWY_TARGET == HWY_AVX3
/// The lanes of `first` and then of `second`, as bf16. Only for processors that multiply pairs.
HWY_INLINE Floats rounded_pairs(Floats first, Floats second) {
  Floats pairs;
  asm volatile("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs.raw.raw) : "v"(first.raw.raw), "v"(second.raw.raw));
  return pairs;
}

/// Pairs each 16-bit element of the lower half with its counterpart in the upper.
HWY_INLINE Floats interleaved_halves(Floats x) {
  const auto lanes = hn::Iota(WordTag(), 0);
  const auto order = hn::Or(lanes, hn::ShiftLeft<16>(hn::Add(lanes, hn::Set(WordTag(), kLanes))));
  return hn::Vec<FloatTag>{_mm512_castsi512_ps(_mm512_permutexvar_epi16(order.raw, _mm512_castps_si512(x.raw.raw)))};
}
#else
Floats rounded_pairs(Floats first, Floats second);
Floats interleaved_halves(Floats x);
#endif

inline constexpr float kLog2E = 1.44269504F;

inline constexpr float kExp2Limit = 129;  ///< where the result is already infinite

/// 2^x for x up to kExp2Limit, and 0 below 2^-125. A `kRough` one is within 1e-4: ample if it goes to bf16.
template <bool kRough>
HWY_INLINE Floats exp2(Floats x) {
  constexpr float kCubic[] = {5.51797641e-2F, 2.42622884e-1F, 6.93259957e-1F, 0.999926626F};
  constexpr float kSextic[] = {
      1.53458120e-4F, 1.33999312e-3F, 9.61848896e-3F, 5.55032864e-2F, 2.40226464e-1F, 6.93147181e-1F, 1};
  const float* terms = kRough ? kCubic : kSextic;
  const Floats n = hn::Round(x.raw), r = x - n;
  Floats series = terms[0];
#pragma GCC unroll 6
  for (int i = 1; i <= (kRough ? 3 : 6); ++i) series = multiply_add(series, r, terms[i]);
  return zero_where(x < -125.0F, scale_by_power_of_two(series, n));
}

/// Up to kTile rows of a matrix in memory.
struct TileSource {
  Span data;
  int64_t stride;
  int rows, width;

  /// A vector of words, from element `column` of a row. Zeros lie beyond the last row and column.
  template <bool kPairs>
  HWY_INLINE Floats words(int row, int column) const {
    if (row >= rows) return 0.0F;
    const Span start = data + (row * stride + column);
    if constexpr (kPairs) {
      const hn::Repartition<uint16_t, FloatTag> halves;
      const auto inside = hn::FirstN(halves, std::min(2 * kLanes, width - column));
      return hn::BitCast(FloatTag(), hn::MaskedLoad(inside, halves, static_cast<const uint16_t*>(start.data())));
    } else {
      return start.load(0, std::min(kLanes, width - column));
    }
  }
};

/// Cache lines that the next tiles will need. Products fetch one at each step of their inner loop, so memory works
/// while the multipliers do; the hardware cannot foresee short rows that lie far apart.
struct Lookahead {
  static constexpr int kCapacity = 2304;
  static constexpr uintptr_t kLine = 64;

  uintptr_t lines[kCapacity];
  uintptr_t *next = lines, *end = lines;

  void add(const TileSource& tile) {
    const auto bytes = static_cast<uintptr_t>(tile.width * size_of(tile.data.dtype()));
    uintptr_t* to = end;
    for (int row = 0; row < tile.rows && to + bytes / kLine + 2 <= lines + kCapacity; ++row) {
      const auto start = reinterpret_cast<uintptr_t>((tile.data + row * tile.stride).data());
      for (uintptr_t line = start / kLine * kLine; line < start + bytes; line += kLine) *to++ = line;
    }
    end = to;
  }

  HWY_INLINE static void fetch(uintptr_t line) { __builtin_prefetch(reinterpret_cast<const void*>(line), 0, 2); }
  void fetch_rest() { std::for_each(next, end, fetch); }
};

/// The left operand of a product: word k of row i is data[i * row_stride + k * depth_stride].
struct LeftOperand {
  const float* data;
  int64_t row_stride, depth_stride;
};

template <bool kPairs>
struct Tiles {
  static constexpr int kPerWord = kPairs ? 2 : 1;

  static constexpr int words(int elements) { return (elements + kPerWord - 1) / kPerWord; }
  /// The stride of `pack_rows`.
  static constexpr int row_words(int width) { return static_cast<int>(round_up(words(width), kLanes)); }

  /// to[row][word]: a left operand, summed along the rows' elements.
  static void pack_rows(float* to, TileSource from) {
    for (int row = 0; row < round_up(from.rows, kRowGroup); ++row) {
      for (int column = 0; column < from.width; column += kLanes * kPerWord, to += kLanes) {
        store(to, from.words<kPairs>(row, column));
      }
    }
  }

  /// to[word][row], with stride kTile: a right operand, summed along the rows' elements.
  static void pack_transposed(float* to, TileSource from) {
    for (int first = 0; first < from.rows; first += kLanes) {
      for (int column = 0; column < from.width; column += kLanes * kPerWord) {
        Floats block[kLanes];
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) block[i] = from.words<kPairs>(first + i, column);
        transpose(block);
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) store(to + (column / kPerWord + i) * kTile + first, block[i]);
      }
    }
  }

  /// to[word of rows][element], with stride round_up(width, kLanes): a right operand, summed across the rows.
  /// Without pairs it is `pack_rows`.
  static void pack_across(float* to, TileSource from) {
    if constexpr (!kPairs) return pack_rows(to, from);
    from.data = Span(from.data.data(), DType::bf16);  // now known to the compiler
    for (int row = 0; row < from.rows; row += 2) {
      for (int column = 0; column < from.width; column += kLanes, to += kLanes) {
        store(to, pair_of(from.words<false>(row, column), from.words<false>(row + 1, column)));
      }
    }
  }

  /// out[i][j] = keep[i] * out[i][j] + the sum over `depth` words k of left(i, k) * right[k][j].
  /// `out` and `right` share `stride`. Rows and columns are rounded up to whole groups and vectors.
  struct Product {
    float* out;
    LeftOperand left;
    const float* right;
    int64_t stride;
    int depth;
    const float* keep = nullptr;  ///< null overwrites
  };

  static void multiply(const Product& product, int rows, int columns, Lookahead& ahead) {
    int column = 0;
    if constexpr (kManyRegisters) {
      for (; column + 3 * kLanes < columns; column += 4 * kLanes) multiply_band<4>(product, rows, column, ahead);
    }
    for (; column + kLanes < columns; column += 2 * kLanes) multiply_band<2>(product, rows, column, ahead);
    if (column < columns) multiply_band<1>(product, rows, column, ahead);
  }

 private:
  template <int kVectors>
  HWY_INLINE static void multiply_band(const Product& product, int rows, int column, Lookahead& ahead) {
    int row = 0;
    if constexpr (kVectors == 1 || (kVectors == 2 && kManyRegisters)) {
      for (; row + kRowGroup < rows; row += 2 * kRowGroup)
        multiply_block<2 * kRowGroup, kVectors>(product, row, column, ahead);
    } else if constexpr (!kManyRegisters) {
      // Eight sums barely cover the multipliers' latency. Twelve fit in sixteen registers: three groups as two blocks.
      for (; row + 2 * kRowGroup < rows; row += 3 * kRowGroup) {
        multiply_block<6, kVectors>(product, row, column, ahead);
        multiply_block<6, kVectors>(product, row + 6, column, ahead);
      }
    }
    for (; row < rows; row += kRowGroup) multiply_block<kRowGroup, kVectors>(product, row, column, ahead);
  }

  /// The sums stay in registers for the whole depth.
  template <int kRows, int kVectors>
  HWY_NOINLINE static void multiply_block(const Product& product, int row, int column, Lookahead& ahead) {
    const int64_t stride = product.stride, row_stride = product.left.row_stride, step = product.left.depth_stride;
    const float* left = product.left.data + row * row_stride;
    const float* right = product.right + column;
    Floats sums[kRows * kVectors];
#pragma GCC unroll 16
    for (Floats& sum : sums) sum = 0.0F;
    uintptr_t *line = ahead.next, *const last_line = ahead.end;
    int remaining = product.depth;
    do {
      if (line < last_line) Lookahead::fetch(*line++);
      Floats across[kVectors];
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) across[j] = load(right + j * kLanes);
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) {
        const Floats word = left[i * row_stride];
#pragma GCC unroll 4
        for (int j = 0; j < kVectors; ++j)
          sums[i * kVectors + j] = dot<kPairs>(word, across[j], sums[i * kVectors + j]);
      }
      left += step;
      right += stride;
    } while (--remaining > 0);
    ahead.next = line;

    float* out = product.out + row * stride + column;
    const float* keep = product.keep;
#pragma GCC unroll 16
    for (int n = 0; n < kRows * kVectors; ++n) {
      float* to = out + n / kVectors * stride + n % kVectors * kLanes;
      store(to, keep != nullptr ? multiply_add(load(to), keep[row + n / kVectors], sums[n]) : sums[n]);
    }
  }
};

}  // namespace kinema::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
