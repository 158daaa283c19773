#include "models/diffusion/solvers.h"

#include <cmath>

#include "engine/core/random.h"

namespace kinema::diffusion {

std::vector<double> Solver::sigmas() const {
  constexpr double kRho = 7;
  std::vector<double> sigmas;
  for (int64_t i = 0; i < steps; ++i) {
    const double t = static_cast<double>(i) / static_cast<double>(std::max<int64_t>(steps - 1, 1));
    const double power = spacing == Spacing::karras ? kRho : 1;
    sigmas.push_back(
        spacing == Spacing::exponential
            ? sigma_max * std::pow(sigma_min / sigma_max, t)
            : std::pow(std::lerp(std::pow(sigma_max, 1 / power), std::pow(sigma_min, 1 / power), t), power));
  }
  sigmas.push_back(0);
  return sigmas;
}

Tensor Solver::operator()(const Denoiser& denoise, const Dims& shape) const {
  const std::vector<double> sigmas = this->sigmas();
  Tensor x = sigma_max * random_normal("x", shape), previous;
  for (int64_t i = 0; i + 1 < steps; ++i) {
    const double now = sigmas[i], next = sigmas[i + 1], middle = std::sqrt(now * next);
    const Tensor clean = denoise(x, now);
    const auto move = [&](double to, const Tensor& toward) { return lerp(toward, x, to / now); };
    const auto slope = [&](const Tensor& y, double sigma) { return (y - denoise(y, sigma)) / sigma; };
    switch (method) {
      case Method::ddim:
      case Method::euler: x = move(next, clean); break;
      case Method::heun: x = x + (next - now) / 2 * ((x - clean) / now + slope(move(next, clean), next)); break;
      case Method::dpm: x = x + (next - now) * slope(move(middle, clean), middle); break;
      case Method::dpmpp_2s: x = move(next, denoise(move(middle, clean), middle)); break;
      case Method::dpmpp_2m:
        x = move(next, i == 0
                           ? clean
                           : clean + (clean - previous) * (std::log(now / next) / std::log(sigmas[i - 1] / now) / 2));
        previous = clean;
        break;
      case Method::euler_ancestral:
        x = move(next * next / now, clean) +
            next * std::sqrt(1 - next * next / (now * now)) * random_normal(concat("step_noise.", i), shape);
        break;
    }
  }
  return denoise(x, sigmas[steps - 1]);
}

}  // namespace kinema::diffusion
