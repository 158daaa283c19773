#pragma once

#include "models/videogpt/prior.h"
#include "trainers/core/continuation.h"
#include "trainers/videogpt/video_recipe.h"

namespace kinema::videogpt {
class TransitionCounts;
}  // namespace kinema::videogpt

namespace kinema::trainers {

class CodeCache;

/// VideoGPT's second stage. Its checkpoints hold the frozen VQ-VAE too, as the part "vqvae".
///
/// Its function "sample" gives sample.count clips as video in [0, 1], and their codes. A conditioned prior takes their
/// first frames as video in [-0.5, 0.5], or each one's label.
class PriorRecipe : public VideoRecipe {
 public:
  PriorRecipe();
  ~PriorRecipe() override;

  /// Trains the VQ-VAE of vqvae.train_from, if there is no other.
  void prepare_run(const Setup& setup) override;
  void build(const Setup& setup) override;
  std::shared_ptr<const data::Dataset> dataset(data::Split split) override;
  StateDict random_batch(int64_t size) const override;
  /// Adds "encodings" where they are cached.
  StateDict to_device(const StateDict& batch) const override;
  StateDict forward(const StateDict& batch) const override;
  void fit_baselines(const std::function<Recipe&()>& run) override;
  Metrics score(data::Split split) override;
  std::filesystem::path sample(const SampleRequest& request) override;
  int64_t generate_like(const StateDict& batch) override;
  std::vector<Prerequisite> prerequisites() override;

  Tensor encode(const Tensor& video) const;
  /// An error unless the prior is conditioned on this, which is "video" or "label".
  void require_takes(const std::string& condition) const;
  /// "encodings", "samples" in [0, 1] and, if asked for, "logits". `given` has the "video" and "label" that are needed.
  StateDict generate(int64_t count, const StateDict& given, bool keep_logits = false) const;
  /// Clips [clips, 3, frames, H, W] in [0, 1] with `count` more frames, on the CPU. The prior must be given frames.
  Tensor roll_out(Tensor video, int64_t count, const Tensor& label = {}) const;

  const videogpt::Vqvae& vqvae() const { return *vqvae_; }
  const videogpt::Prior& prior() const { return *prior_; }

 private:
  bool trains_first_stage() const { return vqvae_checkpoint_.empty() && !vqvae_recipe_.empty(); }
  Assignments first_stage_settings() const;
  /// Settles the VQ-VAE's settings, and returns its weights, if there are any to load.
  std::optional<StateDict> find_vqvae(const Setup& setup);
  nn::Weights build_vqvae(const Setup& setup);
  void adopt(const Settings& first_stage, const std::string& source);
  Precision encoding_precision() const;
  videogpt::TransitionCounts count_codes(data::Split split, int64_t epochs);
  StateDict sample_given(StateDict given) const;
  Tensor generate_all(const StateDict& given) const;
  std::filesystem::path continue_video(const SampleRequest& request);
  Metrics score_fvd(data::Split split);

  videogpt::PriorConfig config_;
  Continuation continuation_{settings};
  videogpt::VqvaeConfig vqvae_config_;
  std::filesystem::path vqvae_checkpoint_, vqvae_recipe_;
  bool vqvae_in_fp32_ = true, vqvae_in_tf32_ = true, caches_codes_ = true;
  bool class_cond_ = false;
  int64_t n_classes_ = 0;
  double temperature_ = 1;
  Truncation truncation_;
  int64_t sample_label_ = -1, fvd_trials_ = 10, baseline_epochs_ = 0;

  std::optional<videogpt::Vqvae> vqvae_;
  std::unique_ptr<CodeCache> code_cache_;
  bool trains_ = false;
  std::optional<videogpt::Prior> prior_;
  std::unique_ptr<videogpt::TransitionCounts> training_counts_;
};

/// The command line of kinema-videogpt.
Program videogpt_program();

}  // namespace kinema::trainers
