// A trained DC-AE as the first stage of another model.
#pragma once

#include "models/dcae/autoencoder.h"
#include "trainers/dcae/frames.h"

namespace kinema::trainers {

/// The table `vae`. The recipe's checkpoints hold the weights too, as the part "vae". Clips are [clips, frames, 3, H,
/// W] in [0, 1], and their latents are not scaled.
class FrozenAutoencoder {
 public:
  FrozenAutoencoder(Recipe& recipe, FrameSource& frames);

  /// Trains the autoencoder of vae.train_from, unless there is another.
  void prepare_run(const Setup& setup);
  /// Settles the table, and the size of a frame. A new run whose autoencoder has no scaling_factor measures one.
  void build(const Setup& setup);
  std::vector<Prerequisite> prerequisites();

  const dcae::Config& config() const { return config_; }
  /// An error if it has no weights, which only training on stored latents can do without.
  const dcae::Autoencoder& network() const;

  /// A batch's "latent", or else that of its "video".
  Tensor latents_of(const StateDict& batch) const;
  /// The batch with a "video", which is decoded if it has only latents.
  StateDict with_video(StateDict batch) const;
  /// In a run whose frames recur, "video" gives way to "latent", from the cache on disk. Other batches stay as they
  /// are.
  StateDict through_cache(const StateDict& batch) const;

 private:
  Assignments first_stage_settings() const;
  std::optional<StateDict> find_weights(const Setup& setup);
  void make(Device device, const StateDict& weights);
  double measure_scale(const data::Dataset& clips) const;
  Tensor encode_alone(const Tensor& frame) const;

  Recipe& recipe_;
  FrameSource& frames_;
  dcae::Config config_;
  std::filesystem::path checkpoint_, train_from_;
  std::optional<bool> caches_;
  std::optional<dcae::Autoencoder> network_;
  mutable std::optional<data::DiskCache> cache_;
  std::string encoder_;  ///< all that cached latents depend on besides the pixels
};

}  // namespace kinema::trainers
