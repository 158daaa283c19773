// The losses of the two phases, for images in [-1, 1]. Results carry the authors' names, with their total as "loss".
#pragma once

#include "models/dcae/autoencoder.h"
#include "models/dcae/discriminator.h"
#include "models/metrics/lpips.h"

namespace kinema::dcae {

struct Loss {
  /// L1 and LPIPS, on the whole network.
  StateDict reconstruction(const Autoencoder& model, const Tensor& images) const;
  /// With the PatchGAN term, on the decoder alone. One backward pass from "loss" gives the decoder the generator's
  /// gradient and the discriminator its own.
  StateDict adversarial(const Autoencoder& model, const Tensor& images) const;

  double perceptual_weight = 1, disc_weight = 0;
  /// The adaptive weight compares the gradients of the whole batch, instead of each rank's own.
  bool pools_adaptive_weight = false;
  std::optional<Lpips> perceptual;  ///< without it, there is no such term
  std::optional<Discriminator> discriminator;
};

}  // namespace kinema::dcae
