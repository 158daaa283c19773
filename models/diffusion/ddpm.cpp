#include "models/diffusion/ddpm.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numbers>

#include "engine/core/random.h"
#include "engine/ops/index.h"

namespace kinema::diffusion {

NoiseSchedule::NoiseSchedule(BetaSchedule betas, int64_t timesteps) {
  require(timesteps > 1, "a noise schedule needs at least 2 timesteps, got ", timesteps);
  const auto count = static_cast<double>(timesteps);
  const auto cosine = [&](double t) {
    return std::pow(std::cos((t / count + 0.008) / 1.008 * std::numbers::pi / 2), 2);
  };
  for (int64_t timestep = 0; timestep < timesteps; ++timestep) {
    const auto t = static_cast<double>(timestep);
    const double beta = betas == BetaSchedule::cosine ? std::min(1 - cosine(t + 1) / cosine(t), 0.999)
                                                      : std::lerp(1e-4, 0.02, t / (count - 1));
    alpha_bar_.push_back(alpha_bar(timestep - 1) * (1 - beta));
  }
}

double NoiseSchedule::sigma(int64_t timestep) const { return std::sqrt(1 / alpha_bar(timestep) - 1); }

double NoiseSchedule::posterior_deviation(int64_t from, int64_t to) const {
  const double now = alpha_bar(from), next = alpha_bar(to);
  return std::sqrt((1 - next) / (1 - now) * (1 - now / next));
}

Denoiser NoiseSchedule::by_sigma(TimestepDenoiser denoise) const {
  return [all = alpha_bar_, denoise = std::move(denoise)](const Tensor& x, double sigma) {
    const auto distance = [&](double alpha_bar) { return std::abs(std::log((1 / alpha_bar - 1) / (sigma * sigma))); };
    return denoise(x / std::sqrt(1 + sigma * sigma), std::ranges::min_element(all, {}, distance) - all.begin());
  };
}

Noising::Noising(const NoiseSchedule& schedule, Device device) {
  std::vector<float> signal, noise;
  for (int64_t t = 0; t < schedule.timesteps(); ++t) {
    signal.push_back(static_cast<float>(std::sqrt(schedule.alpha_bar(t))));
    noise.push_back(static_cast<float>(std::sqrt(1 - schedule.alpha_bar(t))));
  }
  sqrt_alpha_bar_ = from_vector(signal, device);
  sqrt_one_minus_alpha_bar_ = from_vector(noise, device);
}

Tensor Noising::operator()(const Tensor& x_0, const Tensor& timesteps, const Tensor& noise) const {
  const auto at = [&](const Tensor& table) {
    return index_select(table, 0, timesteps).reshape(Dims::filled(x_0.rank(), 1).with(0, -1));
  };
  return at(sqrt_alpha_bar_) * x_0 + at(sqrt_one_minus_alpha_bar_) * noise;
}

std::vector<int64_t> respaced_timesteps(const std::string& respacing, int64_t timesteps) {
  const bool strided = respacing.starts_with("ddim");
  const char* end = respacing.data() + respacing.size();
  int64_t count = 0;
  require(
      std::from_chars(respacing.data() + (strided ? 4 : 0), end, count).ptr == end && count >= 1 && count <= timesteps,
      "the sampling steps must be N or ddimN, with N from 1 to ", timesteps, ", got '", respacing, "'");
  const int64_t stride = ceil_div(timesteps, count);
  require(!strided || ceil_div(timesteps, stride) == count, "no stride gives exactly ", count,
          " sampling steps; leave out 'ddim'");
  const double spacing =
      strided ? static_cast<double>(stride)
              : static_cast<double>(timesteps - 1) / static_cast<double>(std::max<int64_t>(count - 1, 1));
  std::vector<int64_t> steps;
  for (double place = 0; std::ssize(steps) < count; place += spacing) steps.push_back(std::lrint(place));
  return {steps.rbegin(), steps.rend()};
}

Tensor Ddim::operator()(const NoiseSchedule& schedule, const TimestepDenoiser& denoise, Tensor x,
                        const std::vector<int64_t>& timesteps) const {
  for (int64_t step = 0; step + 1 < std::ssize(timesteps); ++step) {
    const int64_t from = timesteps[step], to = timesteps[step + 1];
    const double now = schedule.alpha_bar(from), next = schedule.alpha_bar(to);
    const double fresh = deviation ? deviation(from, to) : 0;
    const double kept = std::sqrt((1 - next - fresh * fresh) / (1 - now + epsilon));
    const Tensor x_0 = denoise(x, from);
    x = kept * x + (std::sqrt(next) - kept * std::sqrt(now)) * x_0;
    if (fresh > 0) x = x + fresh * random_normal(noise_name(step), x.shape());
  }
  return x;
}

}  // namespace kinema::diffusion
