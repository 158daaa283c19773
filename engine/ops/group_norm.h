#pragma once

#include "engine/core/tensor.h"

namespace kinema {

struct GroupNormOptions {
  int64_t groups = 32;
  double epsilon = 1e-5;
};

/// Over each sample's groups of channels in [batch, channels, ...]. The result is channels-last, and rounded like that
/// of the other norms.
Tensor group_norm(const Tensor& x, const Tensor& gain, const Tensor& bias, const GroupNormOptions& options = {});

}  // namespace kinema
