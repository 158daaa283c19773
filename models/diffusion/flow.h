// Flow matching (Lipman et al., 2023; Liu et al., 2023). Data is at sigma = 0 and noise at 1, with a straight line
// between them, whose velocity, noise - data, the network predicts.
#pragma once

#include <vector>

#include "engine/core/tensor.h"

namespace kinema::diffusion {

/// The noise levels of diffusers' FlowMatchEulerDiscreteScheduler. A network's time is sigma * num_train_timesteps.
struct Flow {
  enum class Weighting { uniform, logit_normal };

  int64_t num_train_timesteps = 1000;
  double shift = 1;  ///< above 1, more of the levels are high

  /// Levels to train at, from the draw "time".
  Tensor draw_sigmas(const Dims& shape, Weighting weighting) const;
  /// The levels of so many Euler steps, from 1 down, and then 0.
  std::vector<double> sigmas(int64_t steps) const;
};

}  // namespace kinema::diffusion
