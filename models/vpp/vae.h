// The encoder of Stable Video Diffusion's VAE.
#pragma once

#include "engine/nn/layers.h"

namespace kinema::vpp {

struct VaeConfig {
  Dims block_out_channels{128, 256, 512, 512};
  int64_t layers_per_block = 2;
  int64_t latent_channels = 4;
  int64_t norm_num_groups = 32;

  /// Pixels along a side of one latent position.
  int64_t stride() const { return int64_t{1} << (block_out_channels.size() - 1); }
};

class VaeEncoder {
 public:
  VaeEncoder(const nn::Scope& s, const VaeConfig& c);

  /// Images [n, 3, H, W] in [-1, 1] to the latents' means [n, latent channels, H / stride, W / stride], unscaled.
  Tensor operator()(const Tensor& images) const;

 private:
  std::vector<std::function<Tensor(const Tensor&)>> layers_;
  int64_t latent_channels_;
};

}  // namespace kinema::vpp
