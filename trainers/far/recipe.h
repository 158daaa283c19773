#pragma once

#include "models/far/loss.h"
#include "models/far/rollout.h"
#include "trainers/core/continuation.h"
#include "trainers/dcae/frozen.h"
#include "trainers/dcae/validator.h"

namespace kinema::trainers {

/// A batch has `video`, [clips, frames, 3, H, W] in [0, 1], or its unscaled `latent`; and perhaps `label` or `action`.
///
/// Its function "sample" gives the `video` that it takes, and sample.frames more. `action` is for all of those frames.
class FarRecipe : public Recipe {
 public:
  FarRecipe();

  void prepare_run(const Setup& setup) override;
  void build(const Setup& setup) override;
  std::shared_ptr<const data::Dataset> dataset(data::Split split) override { return frames.open(split); }
  StateDict random_batch(int64_t size) const override;
  StateDict to_device(const StateDict& batch) const override;
  StateDict forward(const StateDict& batch) const override;
  Metrics score(data::Split split) override;
  std::filesystem::path sample(const SampleRequest& request) override;
  int64_t generate_like(const StateDict& batch) override;
  std::vector<Prerequisite> prerequisites() override { return vae.prerequisites(); }

  const far::Network& network() const { return *network_; }
  /// A world to step through, by the table `sampling` and train.seed. `first_sample` chooses other noise.
  std::unique_ptr<far::Rollout> rollout(Precision precision = Precision::fp32, int64_t first_sample = 0) const;
  far::SamplerOptions sampling() const;
  /// A batch's labels or actions, whichever the network takes; undefined if there are none.
  Tensor conditions_of(const StateDict& batch) const { return batch.find(condition_name()); }

  FrameSource frames{*this};
  FrozenAutoencoder vae{*this, frames};
  PretrainedFiles pretrained{*this};
  Validator validator{settings, pretrained};
  far::Loss loss{.weighting = diffusion::Flow::Weighting::logit_normal, .clean_context_ratio = 0.1};

 private:
  const char* condition_name() const { return far::kConditionNames[static_cast<int>(config_.condition)]; }
  Tensor roll_out(const StateDict& clips, int64_t context, int64_t count, int64_t first_sample = 0) const;
  StateDict with_chosen_conditions(StateDict clips, int64_t context, int64_t count) const;

  far::Config config_{.in_channels = 0};
  std::optional<far::Network> network_;
  std::filesystem::path first_weights_;
  far::SamplerOptions sampling_;
  Continuation continuation_{settings};
  std::vector<double> sample_actions_;
  int64_t sample_label_ = -1, sample_count_ = 4, scored_clips_ = 256, tries_ = 1;
  double fps_ = 8;
};

/// The command line of kinema-far.
Program far_program();

}  // namespace kinema::trainers
