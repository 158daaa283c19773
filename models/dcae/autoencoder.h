#pragma once

#include <memory>

#include "engine/nn/layers.h"
#include "models/dcae/config.h"

namespace kinema::dcae {

/// The deep-compression autoencoder (Chen et al. 2025), as FAR trains it. Images are [batch, in_channels, H, W] in
/// [-1, 1], and latents [batch, latent_channels, H / compression, W / compression]. Both come out in f32.
class Autoencoder {
 public:
  using Layer = std::function<Tensor(const Tensor&)>;

  struct Decoded {
    Tensor images;
    Tensor last_weight;  ///< of the last convolution: a leaf of the graph, even if it is not trained
  };

  Autoencoder(const nn::Scope& s, const Config& config);

  Tensor encode(const Tensor& images) const;
  Tensor decode(const Tensor& latents) const { return run_decoder(latents, false).images; }
  /// For the adaptive weight, which compares two gradients at the last layer.
  Decoded decode_with_last_weight(const Tensor& latents) const { return run_decoder(latents, true); }

  const Config& config() const { return config_; }

 private:
  void build_encoder(const nn::Scope& s);
  void build_decoder(const nn::Scope& s);
  Decoded run_decoder(const Tensor& latents, bool tracks_last_weight) const;

  Config config_;
  std::vector<Layer> encoder_, decoder_;
  struct Last;
  std::shared_ptr<const Last> last_;
};

}  // namespace kinema::dcae
