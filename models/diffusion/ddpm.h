// Diffusion over discrete timesteps (Ho et al., "Denoising Diffusion Probabilistic Models", 2020). They count from 0,
// and -1 is the clean data.
#pragma once

#include <string>

#include "models/diffusion/denoiser.h"

namespace kinema::diffusion {

/// `cosine` is that of Nichol and Dhariwal (2021), and `linear` rises from 1e-4 to 0.02.
enum class BetaSchedule { cosine, linear };

class NoiseSchedule {
 public:
  NoiseSchedule(BetaSchedule betas, int64_t timesteps);

  int64_t timesteps() const { return std::ssize(alpha_bar_); }
  /// The share of the variance that is signal.
  double alpha_bar(int64_t timestep) const { return timestep < 0 ? 1 : alpha_bar_.at(timestep); }
  /// The noise over the signal.
  double sigma(int64_t timestep) const;
  /// The deviation of q(x_to | x_from, x_0), which is DDIM's fresh noise at eta = 1.
  double posterior_deviation(int64_t from, int64_t to) const;

  /// For the solvers of solvers.h. The network is given the timestep whose sigma is nearest.
  Denoiser by_sigma(TimestepDenoiser denoise) const;

 private:
  std::vector<double> alpha_bar_;
};

/// The forward process, with its tables on a device.
class Noising {
 public:
  Noising(const NoiseSchedule& schedule, Device device);

  /// x_t, from x_0 and noise [batch, ...] and i64 timesteps [batch].
  Tensor operator()(const Tensor& x_0, const Tensor& timesteps, const Tensor& noise) const;

 private:
  Tensor sqrt_alpha_bar_, sqrt_one_minus_alpha_bar_;
};

/// From the highest down. "N" spreads N evenly over all `timesteps`, and "ddimN" takes the least stride that gives N.
std::vector<int64_t> respaced_timesteps(const std::string& respacing, int64_t timesteps);

/// Song et al., "Denoising Diffusion Implicit Models", 2021.
struct Ddim {
  /// Of the fresh noise in the step between two timesteps. Left out, there is none.
  std::function<double(int64_t from, int64_t to)> deviation;
  /// Added to 1 - alpha_bar where the noise in x_t is estimated.
  double epsilon = 0;
  /// The name of the random numbers of each step, counted from 0.
  std::function<std::string(int64_t step)> noise_name = [](int64_t step) { return concat("step_noise.", step); };

  /// Takes x from the first of `timesteps` through the others to the last.
  Tensor operator()(const NoiseSchedule& schedule, const TimestepDenoiser& denoise, Tensor x,
                    const std::vector<int64_t>& timesteps) const;
};

}  // namespace kinema::diffusion
