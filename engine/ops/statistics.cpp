#include "engine/ops/statistics.h"

#include <cmath>

#include "engine/autograd/record.h"
#include "engine/core/launch.h"
#include "engine/core/layout.h"
#include "engine/ops/math.h"
#include "engine/ops/one_pass.h"
#include "engine/ops/order.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/rearrange.h"
#include "engine/ops/reduce.h"
#include "engine/ops/wide.h"

namespace kinema {
namespace {

Tensor floating(const char* op, const Tensor& x) {
  require(is_floating(x.dtype()), op, ": expected a floating-point tensor, got ", x);
  return wide_real(x);
}

Tensor wide_variance(const char* op, const Tensor& input, const Dims& axes, double correction, bool keepdim) {
  // The mean is taken as a constant, since the sum of squares about it does not change with it.
  const Tensor x = floating(op, input), squares = sum_of_squares(x - mean(x.detach(), axes, true), axes, keepdim);
  const int64_t count = x.numel() / std::max<int64_t>(squares.numel(), 1);
  return squares / std::max(static_cast<double>(count) - correction, 0.0);
}

Tensor root(const Tensor& x, double p) {
  const Tensor y = power(x.detach(), 1 / p);
  return record("root", y, {x}, {x, y}, [p](Backward& b) {
    b.give(0, where(equal(b.saved(0), 0), 0, b.upstream() * b.saved(1) / (b.saved(0) * p)));
  });
}

Tensor wide_norm(const Tensor& x, double p, const Dims& axes, bool keepdim) {
  if (p == 2) return root(sum_of_squares(x, axes, keepdim), 2);
  if (p == 1) return sum(abs(x), axes, keepdim);
  if (p == 0) return sum(abs(sign(x)), axes, keepdim);
  if (std::isinf(p)) return p > 0 ? amax(abs(x), axes, keepdim) : amin(abs(x), axes, keepdim);
  return root(sum(power(abs(x), p), axes, keepdim), p);
}

Tensor wide_log_softmax(const Tensor& x, int axis) {
  if (has_one_pass_along(x, axis)) return softmax_of_rows(x, /*is_log=*/true);
  const Tensor shifted = x.numel() > 0 ? x - amax(x, {axis}, true) : x;
  return shifted - log(sum(exp(shifted), {axis}, true));
}

}  // namespace

Tensor variance(const Tensor& x, const Dims& axes, double correction, bool keepdim) {
  return wide_variance("variance", x, axes, correction, keepdim).to(x.dtype());
}

Tensor deviation(const Tensor& x, const Dims& axes, double correction, bool keepdim) {
  return root(wide_variance("deviation", x, axes, correction, keepdim), 2).to(x.dtype());
}

Tensor vector_norm(const Tensor& x, double p, const Dims& axes, bool keepdim) {
  return wide_norm(floating("norm", x), p, axes, keepdim).to(x.dtype());
}

Tensor normalize(const Tensor& x, double p, const Dims& axes, double epsilon) {
  const Tensor wide = floating("normalize", x);
  return (wide / clamp(wide_norm(wide, p, axes, true), epsilon, INFINITY)).to(x.dtype());
}

Tensor cosine_similarity(const Tensor& a, const Tensor& b, int axis, double epsilon) {
  const Dims shape = broadcast_shapes("cosine_similarity", a.shape(), b.shape());
  const auto unit = [&](const Tensor& x) { return normalize(wide_real(x).expand(shape), 2, {axis}, epsilon); };
  return sum(unit(a) * unit(b), {axis}).to(real_type(promote(a.dtype(), b.dtype())));
}

Tensor prod(const Tensor& x, int axis, bool keepdim) {
  if (has_one_pass_along(x, axis) && !x.requires_grad()) {  // the gradient needs the running products
    const int64_t count = x.numel() / x.size(-1);
    const Tensor out = empty(x.shape().with(-1, 1), x.dtype(), x.device());
    launch(x.device(), kernels::RowProducts{out.viewed_as({count}), x.viewed_as({count, x.size(-1)})});
    return keepdim ? out : out.squeeze(-1);
  }
  const Tensor rows = at_least_1d(x).movedim(axis, -1);
  const Tensor last = cumprod(rows.size(-1) > 0 ? rows : pad(rows, {1}, {0}, Border::constant, 1), -1).select(-1, -1);
  return (keepdim && x.rank() > 0 ? last.unsqueeze(x.wrap(axis)) : last).clone();
}

Tensor log_softmax(const Tensor& x, int axis) {
  const Tensor y = wide_log_softmax(wide_real(x.detach()), axis);
  return record("log_softmax", y.to(real_type(x.dtype())), {x}, {y}, [axis](Backward& b) {
    const Tensor g = wide_real(b.upstream());
    b.give(0, g - exp(b.saved(0)) * sum(g, {axis}, true));
  });
}

Tensor any(const Tensor& x, const Dims& axes, bool keepdim) {
  return x.numel() > 0 ? amax(x.to(DType::boolean), axes, keepdim) : sum(x, axes, keepdim) > 0;
}

Tensor all(const Tensor& x, const Dims& axes, bool keepdim) {
  return x.numel() > 0 ? amin(x.to(DType::boolean), axes, keepdim) : equal(sum(x, axes, keepdim), 0);
}

}  // namespace kinema
