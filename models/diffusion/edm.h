// Diffusion as in Karras et al., "Elucidating the Design Space of Diffusion-Based Generative Models", arXiv:2206.00364.
#pragma once

#include "models/diffusion/denoiser.h"

namespace kinema::diffusion {

struct Edm {
  /// The inner network: from scaled, noisy data [batch, ...] and its sigmas [batch].
  using Network = std::function<Tensor(const Tensor& x, const Tensor& sigma)>;
  /// Of the sigmas in training.
  enum class Density { loglogistic, loguniform, uniform, v_diffusion };

  double sigma_data = 0.5, sigma_min = 0.001, sigma_max = 80;
  Density density = Density::loglogistic;

  struct Loss {
    Tensor loss, sigma, prediction;
  };
  /// It draws "sigma_u" and "noise".
  Loss loss(const Network& network, const Tensor& data) const;

  /// The network, preconditioned.
  Denoiser denoiser(Network network) const;
};

}  // namespace kinema::diffusion
