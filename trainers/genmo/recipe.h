#pragma once

#include "data/genmo/sets.h"
#include "models/genmo/objective.h"
#include "models/genmo/sampler.h"
#include "trainers/core/program.h"
#include "trainers/genmo/options.h"

namespace kinema::trainers {

class GenmoRecipe : public Recipe {
 public:
  GenmoRecipe();

  void build(const Setup& setup) override;
  std::shared_ptr<const data::Dataset> dataset(data::Split split) override;
  StateDict random_batch(int64_t size) const override;
  StateDict forward(const StateDict& batch) const override { return (*objective_)(batch, model().training()); }
  void fit_baselines(const std::function<Recipe&()>& run) override;
  Metrics score(data::Split split) override;
  std::filesystem::path sample(const SampleRequest& request) override;

  std::vector<nn::Weight> listed_weights() const override;
  Checkpoint import_checkpoint(const std::filesystem::path& file) const override;
  void export_checkpoint(const Checkpoint& checkpoint, const std::filesystem::path& file) const override;
  std::filesystem::path authors_file_in(const std::filesystem::path& folder) const override;
  std::vector<Prerequisite> prerequisites() override;

  /// Makes the training step, on a body that is not one of the settings'.
  void use_body(geometry::Body body);
  const genmo::Network& network() const { return *network_; }
  /// The denoiser's fixed tables, which the authors' files hold, are made on this device.
  std::vector<nn::Weight> authors_weights(Device tables) const;

  genmo::Options options;

 private:
  genmo::Needs needed_files(bool for_training, bool for_testing) const;
  bool validates() const { return loop.eval_every > 0 || loop.sample_every > 0; }
  const genmo::OwnSet& own_set();
  const std::vector<genmo::TestSet>& test_sets(data::Split split);
  genmo::Estimate estimate(const StateDict& inputs) const;

  std::optional<genmo::Network> network_;
  std::optional<genmo::Bodies> bodies_;
  std::optional<genmo::ClipMaker> maker_;
  std::optional<geometry::Body> body_;
  std::optional<genmo::Objective> objective_;
  std::optional<genmo::OwnSet> own_set_;
  std::map<data::Split, std::vector<genmo::TestSet>> test_sets_;
  Tensor mean_pose_;
};

/// What the authors' legacy branch does otherwise than our defaults, as overrides.
extern const std::vector<std::string> kLegacyConventions;

void replay_genmo(const Invocation& invocation);
/// From the overrides of the authors' scripts/train.py to our words. Other command lines stay as they are.
std::vector<std::string> translate_genmo_overrides(std::vector<std::string> words);

}  // namespace kinema::trainers
