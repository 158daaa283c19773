#pragma once

#include <optional>

namespace kinema::optim {

/// Weight decay is decoupled in all three.
enum class Method {
  adamw,
  sgd,  ///< with momentum
  /// SGD whose step for a matrix or a filter is orthogonalised, and sized like AdamW's. AdamW takes all else.
  muon
};

/// Where a parameter differs from its optimiser's options.
struct Group {
  std::optional<Method> method;
  double lr_scale = 1;
  std::optional<double> weight_decay;
};

}  // namespace kinema::optim
