#include "engine/ops/masked_attention.h"

#include <cmath>

#include "engine/core/layout.h"
#include "engine/ops/biased_attention.h"
#include "engine/ops/index.h"
#include "engine/ops/matmul.h"
#include "engine/ops/order.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/reduce.h"
#include "engine/ops/wide.h"
#include "kernels/attention/attention.h"

namespace kinema {
namespace {

/// For what the fused kernels do not take.
Tensor with_stored_scores(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask,
                          const AttentionOptions& options) {
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(q.size(-1))));
  Tensor scores = wide_real(matmul(wide_real(q) * scale, wide_real(k).transpose(-1, -2)));
  scores = mask.dtype() == DType::boolean ? where(mask, scores, -INFINITY) : scores + mask;
  if (options.causal) {
    const Tensor rows = iota(q.size(-2), q.device()).unsqueeze(1);
    scores = where(iota(k.size(-2), q.device()) <= rows, scores, -INFINITY);
  }
  const Tensor top = amax(scores.detach(), {-1}, true), sees_none = equal(top, -INFINITY);
  const Tensor powers = exp(scores - where(sees_none, 0, top));
  const Tensor kept = options.dropout.probability > 0 ? dropout(powers, options.dropout) : powers;
  return (matmul(kept, wide_real(v)) / where(sees_none, 1, sum(powers, {-1}, true)))
      .to(product_dtype("attention", {q, k, v}));
}

}  // namespace

Tensor masked_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& given,
                        const AttentionOptions& options) {
  require(q.rank() == 4 && k.rank() == 4 && v.rank() == 4,
          "attention: expected [batch, heads, length, head size], got ", q, ", ", k, " and ", v);
  require(options.blocks.block == 0 && !options.key_valid.defined() && !options.rotary.defined(),
          "masked_attention takes no other mask but `causal`, and no rotation");
  const int64_t keys = k.size(2);
  const Dims pairs = q.shape().with(3, keys);
  const bool is_bool = given.dtype() == DType::boolean;
  require((is_bool || is_floating(given.dtype())) && broadcast_shapes("attention", given.shape(), pairs) == pairs,
          "attention: expected a mask of bool or floats that broadcasts to ", pairs, ", got ", given);
  Tensor mask = given;
  while (mask.rank() < 4) mask = mask.unsqueeze(0);
  if (pairs.product() == 0) return biased_attention(q, k, v, mask, options);

  if (std::max(q.size(3), v.size(3)) > kernels::kMaxHeadSize || q.dtype() == DType::f64)
    return with_stored_scores(q, k, v, mask, options);
  if (!is_bool || mask.size(1) > 1 || mask.size(2) > 1) return biased_attention(q, k, v, mask, options);
  AttentionOptions by_key = options;  // which more kernels take
  by_key.key_valid = mask.flatten(1).expand({q.size(0), keys});
  return attention(q, k, v, by_key);
}

}  // namespace kinema
