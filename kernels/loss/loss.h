// Cross-entropy that never stores probabilities. Memory-bound. A target out of range gives a NaN loss.
#pragma once

#include "kernels/common/view.h"

namespace kinema::kernels {

/// log_sum = logsumexp(logits);  loss = log_sum - logits[target].
struct CrossEntropyForward {
  static constexpr std::string_view kName = "cross_entropy_forward";
  View loss, log_sum;  ///< f32 [rows]
  View logits;         ///< [rows, classes]; f32, bf16 or f16
  View target;         ///< i64 [rows]

  void operands(auto& use) { use.writes(loss, log_sum).reads(logits, target); }
  int64_t bytes() const { return bytes_in(loss, log_sum, logits, target); }
};

/// dlogits = dloss * (exp(logits - log_sum) - one_hot(target)).
struct CrossEntropyBackward {
  static constexpr std::string_view kName = "cross_entropy_backward";
  View dlogits;  ///< like logits
  View dloss;    ///< f32 [rows], any stride
  View logits, log_sum, target;

  void operands(auto& use) { use.writes(dlogits).reads(dloss, logits, log_sum, target); }
  int64_t bytes() const { return bytes_in(dlogits, dloss, logits, log_sum, target); }
};

}  // namespace kinema::kernels
