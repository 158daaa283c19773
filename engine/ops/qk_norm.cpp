#include "engine/ops/qk_norm.h"

#include "engine/autograd/record.h"
#include "engine/core/launch.h"
#include "engine/core/precision.h"
#include "engine/ops/empty.h"
#include "kernels/attention/attention.h"
#include "kernels/norm/qk_norm.h"

namespace kinema {
namespace {

/// [tokens, heads, head size], copied only if its strides do not allow that.
Tensor as_tokens(const Tensor& x) {
  const Tensor tokens = x.detach().flatten(0, 1);
  return tokens.stride(2) == 1 ? tokens : tokens.contiguous();
}

}  // namespace

Tensor qk_norm(const Tensor& x, const Tensor& gain, const Tensor& rotary, double epsilon) {
  const Device device = common_device("qk_norm", {x, gain, rotary});
  require(x.rank() == 4 && (x.dtype() == DType::f32 || is_half(x.dtype())) && x.size(3) % 2 == 0 &&
              x.size(3) <= kernels::kMaxHeadSize,
          "qk_norm: expected f32, bf16 or f16 [batch, length, heads, head size], with an even head size of at most ",
          kernels::kMaxHeadSize, ", got ", x);
  require(gain.shape() == Dims{x.size(3)} && rotary.shape() == Dims{x.size(1), x.size(3)},
          "qk_norm: expected a gain [head size] and a rotary table [length, head size] for ", x, ", got ", gain,
          " and ", rotary);
  const DType dtype = product_dtype("qk_norm", {x});
  if (x.numel() == 0) return empty_result("qk_norm", x.shape(), dtype, {x, gain});

  const auto floats = [](const Tensor& t) { return t.detach().to(DType::f32).contiguous(); };
  const Tensor in = as_tokens(x), g = floats(gain), table = floats(rotary), y = empty(x.shape(), dtype, device);
  const auto small = static_cast<float>(epsilon);
  launch(device, kernels::QkNormForward{y.viewed_as(in.shape()), in, {g, table, small}});
  return record("qk_norm", y, {x, gain}, {in, g, table}, [small](Backward& b) {
    const Tensor &input = b.saved(0), dy = as_tokens(b.upstream());
    const Tensor dx = empty(b.shape(0), input.dtype(), input.device()), dgain = empty_like(b.saved(1));
    launch(dx.device(),
           kernels::QkNormBackward{dx.viewed_as(input.shape()), dgain, dy, input, {b.saved(1), b.saved(2), small}});
    b.give(0, dx);
    b.give(1, dgain);
  });
}

}  // namespace kinema
