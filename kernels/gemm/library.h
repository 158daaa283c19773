#pragma once

#include "kernels/gemm/gemm.h"

namespace kinema::kernels {

/// The same product by oneDNN, on the CPU: a yardstick. It takes f32, and bf16 where the processor multiplies that.
struct LibraryGemm : Gemm {
  static constexpr std::string_view kName = "library_gemm";
};

}  // namespace kinema::kernels
