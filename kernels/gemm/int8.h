// A linear layer whose weights have 8 bits. Only the CPU has it.
#pragma once

#include "kernels/common/view.h"

namespace kinema::kernels {

/// out = x weights^T + bias, in f32. A weight is (its byte - kZero) times the scale of its run of kRun.
struct Int8Gemm {
  static constexpr std::string_view kName = "int8_gemm";
  static constexpr int64_t kRun = 32, kZero = 128;

  View out;      ///< bf16 or f32 [rows, columns]
  View x;        ///< f32 [rows, depth]
  View weights;  ///< u8 [columns, depth]
  View scales;   ///< f32 [columns, depth / kRun]
  View bias;     ///< f32 [columns], optional

  void operands(auto& use) { use.writes(out).reads(x, weights, scales, bias); }
  double flops() const { return 2.0 * static_cast<double>(out.numel()) * static_cast<double>(x.size(1)); }
  int64_t bytes() const { return bytes_in(out, x, weights, scales, bias); }
};

}  // namespace kinema::kernels
