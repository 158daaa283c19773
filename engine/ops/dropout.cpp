#include "engine/ops/dropout.h"

#include "engine/autograd/record.h"
#include "engine/autograd/remake.h"
#include "engine/core/launch.h"
#include "engine/core/precision.h"
#include "engine/core/random.h"
#include "engine/ops/pointwise.h"
#include "kernels/random/random.h"

namespace kinema {
namespace {

Tensor apply(const DropoutMask& mask, const Tensor& x, const Tensor& addend, DType dtype) {
  const auto flat = [](const Tensor& t) { return t.defined() ? t.detach().flatten().contiguous() : t; };
  Tensor out = empty(x.shape(), dtype, x.device());
  launch(x.device(), kernels::ApplyDropout{flat(out), flat(x), flat(addend), mask});
  return out;
}

}  // namespace

Tensor dropout(const Tensor& x, const DropoutOptions& options, const Tensor& residual) {
  require(!residual.defined() || residual.shape() == x.shape(), "dropout: the residual is ", residual, ", the input ",
          x);
  const int64_t per_sample = x.rank() > 0 ? x.shape().slice(1, x.rank()).product() : 0;
  const DropoutMask mask(options.name, options.probability, per_sample, common_device("dropout", {x, residual}));
  if (!mask.active() || x.numel() == 0) return residual.defined() ? residual + x : x;

  const DType dtype = residual.defined() ? promote(x.dtype(), residual.dtype()) : x.dtype();
  require(dtype == DType::f32 || is_half(dtype), "dropout: expected f32, bf16 or f16, got ", dtype);
  Tensor y = record("dropout", apply(mask, x, residual, dtype), {x, residual}, {}, [mask](Backward& b) {
    if (b.needs(0)) b.give(0, apply(mask, b.upstream(), {}, b.dtype(0)));
    b.give(1, b.upstream());
  });
  if (!residual.defined() && passes_to_remake(x) > 0)
    offer_remake(y, {x}, [=](std::span<const Tensor> kept) { return apply(mask, kept[0], {}, dtype); });
  return y;
}

}  // namespace kinema
