#pragma once

#include "models/dcae/loss.h"
#include "trainers/core/program.h"

namespace kinema::trainers {

class FrameSource;
class PretrainedFiles;
class Validator;

/// A batch has `video`, [clips, frames, 3, H, W] in [0, 1], and each frame is coded on its own.
///
/// Its functions are "encode", from images [batch, 3, H, W] in [-1, 1] to unscaled latents, and "decode".
class DcaeRecipe : public Recipe {
 public:
  DcaeRecipe();
  ~DcaeRecipe() override;

  void build(const Setup& setup) override;
  std::shared_ptr<const data::Dataset> dataset(data::Split split) override;
  StateDict random_batch(int64_t size) const override;

  /// For validation. Training runs the `forward` of each of its phases.
  StateDict forward(const StateDict& batch) const override;
  Metrics score(data::Split split) override;
  std::filesystem::path sample(const SampleRequest& request) override;
  int64_t generate_like(const StateDict& batch) override;

  std::vector<Prerequisite> prerequisites() override;

  const dcae::Autoencoder& autoencoder() const { return *autoencoder_; }
  const dcae::Discriminator::Config& discriminator_config() const { return discriminator_; }
  /// The autoencoder's, for use outside a step. A value that is not finite is an error.
  Tensor encode(const Tensor& images) const;
  Tensor decode(const Tensor& latents) const;
  /// Clips in [0, 1] after encoding and decoding, not clamped.
  Tensor reconstruct(const Tensor& video) const;

  const std::unique_ptr<FrameSource> frames;
  const std::unique_ptr<PretrainedFiles> pretrained;
  const std::unique_ptr<Validator> validator;
  /// `build` leaves a perceptual network that is already there.
  dcae::Loss loss;
  double fps = 8;

 private:
  void build_autoencoder(const Setup& setup);
  void check_test_frames();
  Tensor training_images(const StateDict& batch) const;
  void build_losses(const Setup& setup);

  dcae::Config config_;
  dcae::Discriminator::Config discriminator_;
  std::optional<dcae::Autoencoder> autoencoder_;
  std::filesystem::path first_weights_;
  std::vector<std::string> trained_names_;
  int64_t disc_start_iter_ = 50001;
  int64_t sample_count_ = 32;

  bool rounds_targets_ = false;
};

/// The command line of kinema-dcae.
Program dcae_program();

}  // namespace kinema::trainers
