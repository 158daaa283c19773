#include "engine/ops/epilogue.h"

#include "engine/core/launch.h"
#include "engine/core/policy.h"
#include "engine/core/precision.h"
#include "kernels/reduce/reduce.h"

namespace kinema {

bool is_read_unrounded(const Tensor& weight, DType product) {
  return has_cpu_policy(weight.device()) && weight.dtype() == DType::f32 && is_half(product) &&
         (weight.rank() > 2 || is_recorded({&weight, 1}));
}

Tensor checked_bias(const char* op, const Tensor& bias, int64_t columns, DType product) {
  if (!bias.defined()) return {};
  require(bias.shape() == Dims{columns}, op, ": expected a bias of shape [", columns, "], got ", bias);
  return bias.detach().to(promote(product, DType::f32)).contiguous();
}

void give_bias_gradient(Backward& b, int bias, const Tensor& gradient) {
  if (!b.needs(bias)) return;
  if (gradient.numel() == 0) return (void)b.accumulator(bias);
  const int64_t columns = b.shape(bias)[0];
  const GradientSink sink = b.sink(bias, {1}, b.dtype(bias));
  launch(gradient.device(),
         kernels::Reduce{kernels::Reduction::sum, sink.tensor.reshape({1, columns}),
                         gradient.viewed_as({1, gradient.numel() / columns, columns}), 1, sink.accumulate});
}

}  // namespace kinema
