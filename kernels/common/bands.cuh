// Matrices of 16-bit numbers in shared memory that wgmma can take as factors, and that warps also read and write. A
// warp's part is a band of 16 rows, which moves in steps of 16 columns.
#pragma once

#include "kernels/common/wgmma.cuh"

namespace kinema::kernels::cuda {

inline constexpr int kBandRows = 16;
inline constexpr uint32_t kSigns = 0x80008000;  ///< of the two numbers in a word

/// Calls `f(n, half)` for each of a thread's pairs of columns in a band: those of accumulator n, in its upper row or
/// its lower one.
template <int kColumns, class F>
KINEMA_DEVICE void for_each_pair(F f) {
#pragma unroll
  for (int i = 0; i < kColumns / 4; ++i) f(i / 2, i % 2);
}

/// A band of sums.
template <int kColumns>
struct SumBand {
  Accumulator sums[kColumns / 8];

  KINEMA_DEVICE float2 operator()(int n, int half) const { return {sums[n][2 * half], sums[n][2 * half + 1]}; }
  KINEMA_DEVICE void set(int n, int half, float2 pair) { sums[n][2 * half] = pair.x, sums[n][2 * half + 1] = pair.y; }
};

/// A band of rounded numbers, two to a word.
template <int kColumns>
struct WordBand {
  FragmentA steps[kColumns / 16];

  KINEMA_DEVICE uint32_t& operator()(int n, int half) { return steps[n / 2].word[n % 2 * 2 + half]; }
};

/// Rows of two panels.
template <int kRows>
struct PanelMatrix : Panels<kRows> {
  using Panels<kRows>::kRowBytes, Panels<kRows>::kPanelBytes;
  static constexpr int kColumns = 2 * kPanel, kBytes = 2 * kPanelBytes;

  KINEMA_DEVICE explicit PanelMatrix(uint32_t address) : Panels<kRows>{address} {}

  KINEMA_DEVICE uint32_t end() const { return this->address + kBytes; }
  KINEMA_DEVICE Panels<kRows> from_row(int row) const { return {this->address + row * kRowBytes}; }

  /// The first or second chunk of a step, in row `base + row`. `base` is a multiple of 8, and costs no register.
  KINEMA_DEVICE uint32_t chunk(int base, uint32_t row, uint32_t step, uint32_t second) const {
    const uint32_t swizzled = (row * kRowBytes + (second ^ row % 8) * 16) ^ step % 4 * 32;
    return this->address + swizzled + base * kRowBytes + step / 4 * kPanelBytes;
  }
};

/// Contiguous blocks of 8 x 8, unswizzled, so that the width need not be whole panels.
template <int kRows, int kWidth>
struct BlockMatrix {
  static constexpr int kColumns = kWidth, kBytes = 2 * kRows * kColumns;

  uint32_t address;

  KINEMA_DEVICE uint32_t end() const { return address + kBytes; }

  KINEMA_DEVICE uint32_t chunk(int base, uint32_t row, uint32_t step, uint32_t second) const {
    return address + (row / 8 * kEightRows + second * kBlock + row % 8 * 16) + base * (kEightRows / 8) +
           step * 2 * kBlock;
  }

  /// Columns k to k + 16 of the rows from `first`.
  KINEMA_DEVICE Factor<false> columns(int first, int k) const {
    return {describe(address + first * (kEightRows / 8), k / 8 * kBlock, kBlock, kEightRows)};
  }
  /// Rows k to k + 16 of the columns from `first`.
  KINEMA_DEVICE Factor<true> rows(int first, int k) const {
    return {describe(address + first * (kBlock / 8), k / 8 * kEightRows, kEightRows, kBlock)};
  }

 private:
  static constexpr uint32_t kBlock = 128, kEightRows = kColumns / 8 * kBlock;  ///< bytes

  /// The fields count chunks: the start, the step along k, and the step along the lines.
  static KINEMA_DEVICE uint64_t describe(uint32_t start, uint32_t offset, uint32_t along_k, uint32_t along_lines) {
    return uint64_t{along_lines / 16} << 32 | ((start / 16 & 0x3fff) + offset / 16 + (along_k / 16 << 16));
  }
};

/// A step of the band from row `first`. Its four blocks come down and then across, as mma's left factor has them, or
/// with kAcross the other way round, as two right factors do. The whole warp calls it.
template <bool kAcross = false, bool kTransposed = false, class Matrix>
KINEMA_DEVICE FragmentA load_step(const Matrix& matrix, int first, int step) {
  const uint32_t lane = lane_index();
  return load_matrices<kTransposed>(kAcross ? matrix.chunk(first, lane % 8 + lane / 16 * 8, step, lane / 8 % 2)
                                            : matrix.chunk(first, lane % 16, step, lane / 16));
}

/// Fills the band from row `first` with the words `word_of(n, half)`. The whole warp calls it.
template <class Matrix, class WordOf>
KINEMA_DEVICE void store_band(const Matrix& matrix, int first, WordOf word_of) {
  const uint32_t lane = lane_index();
#pragma unroll
  for (int step = 0; step < Matrix::kColumns / 16; ++step) {
    const uint32_t w[] = {word_of(2 * step, 0), word_of(2 * step, 1), word_of(2 * step + 1, 0),
                          word_of(2 * step + 1, 1)};
#if __CUDA_ARCH__ >= 900
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                 :
                 : "r"(matrix.chunk(first, lane % 16, step, lane / 16)), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3])
                 : "memory");
#else
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t to = matrix.chunk(first + i % 2 * 8, lane / 4, step, i / 2) + lane % 4 * 4;
      asm volatile("st.shared.b32 [%0], %1;" ::"r"(to), "r"(w[i]) : "memory");
    }
#endif
  }
}

KINEMA_DEVICE uint4 load_chunk(uint32_t address) {
  uint4 c;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(c.x), "=r"(c.y), "=r"(c.z), "=r"(c.w)
               : "r"(address)
               : "memory");
  return c;
}

KINEMA_DEVICE void store_chunk(uint32_t address, uint4 c) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(c.x), "r"(c.y), "r"(c.z), "r"(c.w)
               : "memory");
}

}  // namespace kinema::kernels::cuda
