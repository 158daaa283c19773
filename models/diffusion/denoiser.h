// What every sampler is given, and guidance.
#pragma once

#include <functional>

#include "engine/ops/pointwise.h"

namespace kinema::diffusion {

/// The estimate of the clean data x_0, from x = x_0 + sigma * noise.
using Denoiser = std::function<Tensor(const Tensor& x, double sigma)>;

/// The same from x_t = sqrt(alpha_bar) x_0 + sqrt(1 - alpha_bar) noise. NoiseSchedule::by_sigma makes it a Denoiser.
using TimestepDenoiser = std::function<Tensor(const Tensor& x_t, int64_t timestep)>;

/// Classifier-free guidance (Ho and Salimans, 2022). A scale of 1 gives the conditional prediction.
inline Tensor classifier_free_guidance(const Tensor& conditional, const Tensor& unconditional, double scale) {
  return lerp(unconditional, conditional, scale);
}

}  // namespace kinema::diffusion
