// Losses in at least f32. Those that are not yet reduced have a term for every element or sample.
#pragma once

#include "engine/core/tensor.h"

namespace kinema {

/// Quadratic where the difference is below `beta`, and linear with a slope of 1 beyond. At 0 it is the L1 loss.
Tensor smooth_l1_terms(const Tensor& prediction, const Tensor& target, double beta);

/// Of probabilities, whose logarithms are taken to be at least -100.
Tensor binary_cross_entropy_terms(const Tensor& probability, const Tensor& target);
/// Of logits. `positive_weight` multiplies the positives' part.
Tensor logistic_terms(const Tensor& logits, const Tensor& target, const Tensor& positive_weight = {});

/// target * (log(target) - log_prediction)
Tensor kl_terms(const Tensor& log_prediction, const Tensor& target, bool target_is_log);

/// For f32, bf16 or f16 logits [..., classes] and i64 targets [...]. Probabilities are never stored.
Tensor cross_entropy_terms(const Tensor& logits, const Tensor& target);

struct ClassOptions {
  Tensor weight;  ///< [classes]
  int64_t ignored = -100;
  double smoothing = 0;
  bool normalises = true;  ///< the scores are logits, and not yet log-probabilities
};

struct WeightedTerms {
  Tensor terms;
  Tensor weights;  ///< whose sum the terms' is divided by, for a mean
};

/// Cross-entropy of scores [..., classes], for i64 targets [...] or probabilities [..., classes]. Nothing is read on
/// the host, and without smoothing no probabilities are stored.
WeightedTerms class_terms(const Tensor& scores, const Tensor& target, const ClassOptions& options = {});

enum class LossReduction { none, sum, mean };

/// PyTorch's `cross_entropy` and `nll_loss`: the classes are the second axis of the scores, or their only one. Outside
/// a compiled step it reads the targets on the host, to check them. Inside one, a stray target gives NaN.
Tensor class_loss(const Tensor& scores, const Tensor& target, const ClassOptions& options, LossReduction reduction);

}  // namespace kinema
