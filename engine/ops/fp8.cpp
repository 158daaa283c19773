#include "engine/ops/fp8.h"

#include "engine/core/launch.h"
#include "kernels/fp8/fp8.h"

namespace kinema {

void require_fp8(Device device, bool is_compiled) {
  require(is_compiled, "FP8 products are made by the step compiler: leave train.compile on, or use the precision bf16");
  constexpr int64_t kSide = kernels::kFp8Multiple;
  const compiler::Untraced now;
  const Tensor codes = zeros({1, kSide, kSide}, DType::u8, device), scale = zeros({1}, DType::f32, device);
  const Tensor out = empty(codes.shape(), DType::bf16, device);
  detail::run_now(device, kernels::ScaledGemm{{out, codes, codes.transpose(1, 2)}, kernels::Fp8::e4m3, scale, scale});
}

}  // namespace kinema
