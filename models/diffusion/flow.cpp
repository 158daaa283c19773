#include "models/diffusion/flow.h"

#include <cmath>

#include "engine/core/random.h"
#include "engine/ops/pointwise.h"

namespace kinema::diffusion {
namespace {

auto shifted(const auto& sigma, double shift) { return shift * sigma / (1 + (shift - 1) * sigma); }

}  // namespace

Tensor Flow::draw_sigmas(const Dims& shape, Weighting weighting) const {
  const Tensor u =
      weighting == Weighting::uniform ? random_uniform("time", shape) : sigmoid(random_normal("time", shape));
  const auto levels = static_cast<double>(num_train_timesteps);
  return shifted((levels - floor(u * levels)) / levels, shift);
}

std::vector<double> Flow::sigmas(int64_t steps) const {
  const double lowest = shifted(1 / static_cast<double>(num_train_timesteps), shift);
  const auto gaps = static_cast<double>(std::max<int64_t>(steps - 1, 1));
  std::vector<double> levels(steps + 1);
  for (int64_t i = 0; i < steps; ++i) levels[i] = shifted(std::lerp(1.0, lowest, static_cast<double>(i) / gaps), shift);
  return levels;
}

}  // namespace kinema::diffusion
