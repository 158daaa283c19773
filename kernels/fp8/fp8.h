// Products of 8-bit floats, whose codes are held as u8. The step compiler makes these calls.
#pragma once

#include "kernels/fp8/formats.h"
#include "kernels/gemm/gemm.h"

namespace kinema::kernels {

/// Every size of an FP8 matrix is a multiple of this, and so are its address and its pitch in bytes.
inline constexpr int kFp8Multiple = 16;

/// x = scale * codes, rounded. Memory-bound.
///
/// The scale is a power of two, so it adds no error of its own. It puts the largest magnitude of every
/// `sampling_step()`th row some way below the top of the range, or higher only if that of all rows would not fit. A GPU
/// can thus convert before it has seen them all, and seldom reads x twice. Nothing saturates. If x is not finite, the
/// scale is NaN.
struct Quantise {
  static constexpr std::string_view kName = "quantise";
  Fp8 format;
  View codes;       ///< u8 [rows, columns], optional
  View transposed;  ///< u8 [columns, rows], optional
  View scale;       ///< f32 [1]
  View x;           ///< bf16 [rows, columns], with any pitch; on the CPU it may be f32, and is rounded as it is read

  /// Odd, so that it falls on every position in sequences of a round length.
  int64_t sampling_step() const { return x.size(0) / 256 | 1; }

  void operands(auto& use) { use.writes(codes, transposed, scale).reads(x); }
  int64_t bytes() const { return bytes_in(codes, transposed, x); }
};

/// A Gemm of one matrix, whose factors are scaled codes with stride 1 along k. `b` is E4M3, `out` is bf16 or f32, and
/// a GPU rounds the bias to bf16. It needs compute capability 8.9.
struct ScaledGemm : Gemm {
  static constexpr std::string_view kName = "fp8_gemm";
  Fp8 a_format;
  View a_scale, b_scale;  ///< f32 [1], aligned to 16 bytes

  void operands(auto& use) {
    Gemm::operands(use);
    use.reads(a_scale, b_scale);
  }
};

}  // namespace kinema::kernels
