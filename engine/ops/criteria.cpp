#include "engine/ops/criteria.h"

#include <cmath>

#include "engine/autograd/record.h"
#include "engine/ops/bounds.h"
#include "engine/ops/gather.h"
#include "engine/ops/index.h"
#include "engine/ops/math.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/reduce.h"
#include "engine/ops/statistics.h"
#include "engine/ops/wide.h"

namespace kinema {
namespace {

bool suits_kernel(const Tensor& scores, const Tensor& target, const ClassOptions& options) {
  return options.normalises && options.smoothing == 0 && target.dtype() == DType::i64 && scores.numel() > 0 &&
         (scores.dtype() == DType::f32 || is_half(scores.dtype()));
}

}  // namespace

Tensor smooth_l1_terms(const Tensor& prediction, const Tensor& target, double beta) {
  require(beta >= 0, "smooth_l1_loss: beta must not be negative, got ", beta);
  Tensor size = abs(wide_real(prediction) - target);
  if (beta == 0) return size;
  return where(size < beta, size * size * (0.5 / beta), size - 0.5 * beta);
}

Tensor binary_cross_entropy_terms(const Tensor& probability, const Tensor& target) {
  const Tensor p = wide_real(probability.detach()), t = wide_real(target.detach());
  const Tensor yes = clamp(log(p), -100, INFINITY), no = clamp(log1p(-p), -100, INFINITY);
  return record("binary_cross_entropy", (t - 1) * no - t * yes, {probability, target},
                {p, t, target.requires_grad() ? no - yes : Tensor()}, [](Backward& b) {
                  const Tensor &p = b.saved(0), &t = b.saved(1);
                  if (b.needs(0)) b.give(0, b.upstream() * (p - t) / clamp(p * (1 - p), 1e-12, INFINITY));
                  if (b.needs(1)) b.give(1, b.upstream() * b.saved(2));
                });
}

Tensor logistic_terms(const Tensor& logits, const Tensor& target, const Tensor& positive_weight) {
  const Tensor x = wide_real(logits), t = wide_real(target), surprise = softplus(-x);
  return (1 - t) * x + (positive_weight.defined() ? surprise * (1 + (wide_real(positive_weight) - 1) * t) : surprise);
}

Tensor kl_terms(const Tensor& log_prediction, const Tensor& target, bool target_is_log) {
  const Tensor t = wide_real(target);
  return target_is_log ? exp(t) * (t - log_prediction) : xlogy(t, t) - t * log_prediction;
}

WeightedTerms class_terms(const Tensor& scores, const Tensor& target, const ClassOptions& options) {
  require(scores.rank() > 0 && is_floating(scores.dtype()), "cross_entropy: expected scores for classes, got ", scores);
  const int64_t classes = scores.size(-1);
  const Dims samples = scores.shape().slice(0, scores.rank() - 1);
  const bool is_soft = is_floating(target.dtype());
  require(is_soft ? target.shape() == scores.shape() : target.dtype() == DType::i64 && target.shape() == samples,
          "cross_entropy: the targets ", target, " do not fit the scores ", scores, ", whose classes come last here");
  require(!options.weight.defined() || options.weight.shape() == Dims{classes},
          "cross_entropy: expected a weight for each of ", classes, " classes, got ", options.weight);
  require(options.smoothing >= 0 && options.smoothing <= 1, "cross_entropy: the smoothing must be in [0, 1], got ",
          options.smoothing);

  const Tensor weight = options.weight.defined() ? wide_real(options.weight) : Tensor();
  const auto weighted = [&](const Tensor& x) { return weight.defined() ? x * weight : x; };
  const double each = options.smoothing / static_cast<double>(classes);
  const bool is_fused = suits_kernel(scores, target, options);
  const Tensor logs = is_fused ? Tensor() : options.normalises ? log_softmax(wide_real(scores), -1) : wide_real(scores);
  if (is_soft) {
    return {-sum(weighted(logs) * (wide_real(target) * (1 - options.smoothing) + each), {-1}),
            ones({}, DType::f32, scores.device()).expand(samples)};
  }

  const Tensor is_ignored = equal(target, options.ignored), chosen = where(is_ignored, 0, target);
  Tensor terms = is_fused ? cross_entropy_terms(scores, chosen) : -gather(logs, -1, chosen.unsqueeze(-1)).squeeze(-1);
  const Tensor own_weight =
      weight.defined() ? index_select(weight, 0, chosen) : ones({}, terms.dtype(), terms.device());
  if (weight.defined()) terms = terms * own_weight;
  if (each > 0) terms = terms * (1 - options.smoothing) - sum(weighted(logs), {-1}) * each;
  return {where(is_ignored, 0, terms), where(is_ignored, 0, own_weight)};
}

Tensor class_loss(const Tensor& scores, const Tensor& target, const ClassOptions& options, LossReduction reduction) {
  require(scores.rank() > 0, "cross_entropy: the scores ", scores, " have no axis of classes");
  const auto classes_last = [](const Tensor& x) { return x.rank() > 2 ? x.movedim(1, -1) : x; };
  const Tensor rows = classes_last(scores);
  bool is_plain = false;
  if (target.dtype() == DType::i64 && may_look_at(target)) {
    const Bounds bounds = bounds_of(target, options.ignored);
    require(bounds.are_within(0, rows.size(-1)), "cross_entropy: a target is neither in [0, ", rows.size(-1), ") nor ",
            options.ignored);
    // A recorded loss must take the same ops whether or not it may look, since it may be recomputed.
    is_plain = !is_recorded({&scores, 1}) && !bounds.has_ignored && !options.weight.defined() &&
               suits_kernel(rows, target, options);
  }
  const auto [terms, weights] =
      is_plain ? WeightedTerms{cross_entropy_terms(rows, target)}
               : class_terms(rows, is_floating(target.dtype()) ? classes_last(target) : target, options);
  if (reduction != LossReduction::mean) return reduction == LossReduction::sum ? sum(terms) : terms;
  return is_plain ? mean(terms) : sum(terms) / sum(weights);
}

}  // namespace kinema
