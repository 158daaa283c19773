#pragma once

#include "models/videogpt/vqvae.h"
#include "trainers/core/program.h"
#include "trainers/videogpt/video_recipe.h"

namespace kinema::trainers {

/// Declares a VQ-VAE's fields in `table`.
void declare_vqvae(Settings& settings, const std::string& table, videogpt::VqvaeConfig& config);

/// False if a distance from these latents to a code would not be finite. The codes then mean nothing.
Tensor are_sound(const videogpt::Vqvae& vqvae, const Tensor& latents);
/// Vqvae::encode and decode, for use outside a step. A value that is not finite is an error.
Tensor checked_codes(const videogpt::Vqvae& vqvae, const Tensor& video);
Tensor checked_clips(const videogpt::Vqvae& vqvae, const Tensor& codes);

/// VideoGPT's first stage. Its functions are "encode", from video [batch, 3, frames, H, W] in [-0.5, 0.5] to codes
/// [batch, t, h, w, books], and "decode".
class VqvaeRecipe : public VideoRecipe {
 public:
  VqvaeRecipe();

  void build(const Setup& setup) override;
  StateDict forward(const StateDict& batch) const override;
  Metrics figures_of(const StateDict& means) const override;
  Metrics score(data::Split split) override;
  std::filesystem::path sample(const SampleRequest& request) override;
  int64_t generate_like(const StateDict& batch) override;

  const videogpt::Vqvae& vqvae() const { return *vqvae_; }
  /// Of clips as long as data.n_frames. Convolutions would run on any length, but have learnt where a clip ends.
  Tensor encode(const Tensor& video) const;
  Tensor decode(const Tensor& codes) const;

 protected:
  /// What `forward` returns, for a recipe that adds to it.
  StateDict results_of(const videogpt::Vqvae::Output& out, const Tensor& video) const;

 private:
  Tensor reconstruct(const StateDict& clips) const;
  void require_trained_length(int64_t frames) const;

  videogpt::VqvaeConfig config_;
  std::optional<videogpt::Vqvae> vqvae_;
};

/// The command line of kinema-vqvae.
Program vqvae_program();

}  // namespace kinema::trainers
