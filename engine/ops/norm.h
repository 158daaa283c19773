// Normalisation. It is computed in f32; under a 16-bit PrecisionScope the result is rounded, ready for the next
// product.
#pragma once

#include "engine/core/tensor.h"

namespace kinema {

struct LayerNormOptions {
  /// A centred row is multiplied by 1 / sqrt(variance + epsilon) + epsilon_outside. A constant row gives the bias.
  double epsilon = 1e-5;
  double epsilon_outside = 0;
};

/// Over the last axis. `gain` and `bias` are [width], or [batch, width] to differ by sample.
Tensor layer_norm(const Tensor& x, const Tensor& gain, const Tensor& bias, const LayerNormOptions& options = {});

struct RmsNormOptions {
  double epsilon = 1e-5;
};

/// A layer norm that does not subtract the mean.
Tensor rms_norm(const Tensor& x, const Tensor& gain, const Tensor& bias, const RmsNormOptions& options = {});

struct BatchNormOptions {
  /// Constants to normalise with, as in evaluation. Left out, they are the batch's own.
  Tensor mean, variance;
  double epsilon = 1e-5;
};

struct BatchNormResult {
  Tensor y;               ///< channels-last
  Tensor mean, variance;  ///< the ones used, outside the graph; the batch's variance is the biased one
};

/// Over all axes of [batch, channels, ...] but the channels, and over the ranks of the current GroupScope.
BatchNormResult batch_norm(const Tensor& x, const Tensor& gain, const Tensor& bias,
                           const BatchNormOptions& options = {});

}  // namespace kinema
