// Solvers of the probability-flow ODE, under the names that k-diffusion gives them.
#pragma once

#include "models/diffusion/denoiser.h"

namespace kinema::diffusion {

struct Solver {
  enum class Method { ddim, euler, heun, dpm, dpmpp_2s, dpmpp_2m, euler_ancestral };
  enum class Spacing { exponential, karras, linear };

  Method method = Method::ddim;
  Spacing spacing = Spacing::exponential;
  int64_t steps = 10;
  double sigma_min = 0.001, sigma_max = 80;

  /// From sigma_max down to sigma_min, and then 0.
  std::vector<double> sigmas() const;

  /// A sample. Its random numbers are "x" and, for the ancestral method, "step_noise.I".
  Tensor operator()(const Denoiser& denoise, const Dims& shape) const;
};

}  // namespace kinema::diffusion
