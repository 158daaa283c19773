#include "engine/ops/draws.h"

#include "engine/core/draw.h"
#include "engine/core/launch.h"
#include "engine/ops/bounds.h"
#include "engine/ops/order.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/reduce.h"
#include "engine/ops/statistics.h"
#include "kernels/random/integers.h"

namespace kinema {
namespace {

/// f64 in [0, 1). One f32 has only 24 bits.
Tensor fine_uniform(const std::string& name, const Dims& shape) {
  const Tensor coarse = random_uniform(name, shape).to(DType::f64);
  return coarse + random_uniform(name + ".fine", shape).to(DType::f64) * 0x1p-24;
}

}  // namespace

Tensor random_integers(const std::string& name, const Dims& shape, int64_t low, int64_t high) {
  require(low < high, "randint: there is no whole number in [", low, ", ", high, ")");
  if (random_state().supplied.contains(name)) return supplied_draw(name, shape, DType::i64);
  Tensor out = empty(shape, DType::i64, clock_device(name));
  const int64_t n = out.numel();
  if (n == 0) return out;
  const kernels::Draw draw = next_draw(name, shape.empty() ? 0 : n / shape[0]);
  launch(out.device(), kernels::RandomIntegers{out.viewed_as({n}), low, static_cast<uint64_t>(high) - low, draw});
  return out;
}

Tensor random_classes(const std::string& name, const Tensor& weights, int64_t count, bool with_replacement) {
  require(weights.rank() > 0 && weights.size(-1) > 0 && count > 0 && (with_replacement || count <= weights.size(-1)),
          "multinomial: cannot draw ", count, with_replacement ? "" : " distinct", " classes by ", weights);
  const Tensor shares = weights.detach().to(DType::f64);
  if (may_look_at(shares)) {
    const Tensor has_enough = sum(shares > 0, {-1}, true) >= (with_replacement ? 1 : count);
    require(all(has_enough * (shares >= 0) * isfinite(shares)).item() != 0,
            "multinomial: the weights must be finite and not negative, with enough that are positive");
  }
  // Exponential clocks that run at these rates ring in the order of draws without replacement.
  if (!with_replacement)
    return argsort(shares / (0x1p-60 - log(1 - fine_uniform(name, weights.shape()))), -1, count, /*descending=*/true);
  const Tensor totals = cumsum(shares, -1);
  return searchsorted(totals, fine_uniform(name, weights.shape().with(-1, count)) * totals.narrow(-1, -1, 1), true);
}

}  // namespace kinema
