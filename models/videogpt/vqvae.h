// VideoGPT's first stage: a 3D VQ-VAE that turns a clip into a grid of codes (Yan et al. 2021, arXiv:2104.10157).
// Clips are [batch, 3, T, H, W] in [-0.5, 0.5], and codes are i64 [batch, t, h, w, books].
#pragma once

#include <memory>

#include "engine/nn/codebook.h"
#include "models/videogpt/variant.h"

namespace kinema::videogpt {

/// The authors' names. The defaults are their `vae_res64_ds222`.
struct VqvaeConfig {
  Variant variant = Variant::paper;
  Dims input_shape{16, 64, 64};
  Dims downsample{2, 2, 2};
  int64_t num_hiddens = 240;
  int64_t num_residual_hiddens = 128;
  int64_t num_residual_layers = 4;
  bool use_attn = true;
  int64_t attn_n_heads = 2;
  int64_t embedding_dim = 256;
  int64_t n_codebooks = 1;
  int64_t codes_per_book = 1024;
  double commitment_cost = 0.25;
  double decay = 0.99;
  bool reset_on_restart = false;

  /// [t, h, w, books]
  Dims code_shape() const;
};

class Vqvae {
 public:
  struct Output {
    Tensor reconstruction;  ///< not clamped
    Tensor codes;
    Tensor loss, recon, commitment, perplexity;
  };

  Vqvae(const nn::Scope& s, const VqvaeConfig& config);

  Output operator()(const Tensor& video) const;
  Tensor encode(const Tensor& video) const;
  Tensor decode(const Tensor& codes) const;

  /// The halves of `encode`. Latents are [batch, t, h, w, books, width]. They get codes even if they are not finite.
  Tensor latents(const Tensor& video) const;
  Tensor codes_of(const Tensor& latents) const;

  const VqvaeConfig& config() const { return config_; }
  const nn::Codebook& codebook() const;

 private:
  struct Network;

  VqvaeConfig config_;
  std::shared_ptr<const Network> network_;
};

}  // namespace kinema::videogpt
