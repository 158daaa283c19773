#include "engine/ops/dropout.h"

#include "engine/autograd/record.h"
#include "engine/autograd/remake.h"
#include "engine/core/launch.h"
#include "engine/core/random.h"
#include "kernels/random/random.h"

namespace kinema {
namespace {

Tensor apply(const DropoutMask& mask, const Tensor& x, DType dtype) {
  Tensor out = empty(x.shape(), dtype, x.device());
  launch(x.device(),
         kernels::ApplyDropout{.out = out.flatten(), .x = x.detach().flatten().contiguous(), .dropout = mask});
  return out;
}

}  // namespace

Tensor dropout(const Tensor& x, const DropoutOptions& options) {
  const int64_t per_sample = x.rank() > 0 ? x.shape().slice(1, x.rank()).product() : 0;
  const DropoutMask mask(options.name, options.probability, per_sample, common_device("dropout", {x}));
  if (!mask.active() || x.numel() == 0) return x;

  const DType dtype = x.dtype();
  require(dtype == DType::f32 || is_half(dtype), "dropout: expected f32, bf16 or f16, got ", dtype);
  Tensor y = record("dropout", apply(mask, x, dtype), {x}, {},
                    [mask](Backward& b) { b.give(0, apply(mask, b.upstream(), b.dtype(0))); });
  if (can_be_remade(x)) offer_remake(y, {x}, [=](std::span<const Tensor> kept) { return apply(mask, kept[0], dtype); });
  return y;
}

}  // namespace kinema
