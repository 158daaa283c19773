#pragma once

#include "models/genmo/objective.h"
#include "models/genmo/sampler.h"
#include "trainers/core/program.h"

namespace kinema::genmo {
class Bodies;
struct ClipMaker;
class Needs;
struct Options;
class OwnSet;
struct TestSet;
}  // namespace kinema::genmo

namespace kinema::trainers {

/// Its function "sample" takes any of the arrays that docs/genmo.md lists, sample.prompt and sample.frames, and gives
/// SMPL-X's parameters on the CPU.
class GenmoRecipe : public Recipe {
 public:
  GenmoRecipe();
  ~GenmoRecipe() override;

  void build(const Setup& setup) override;
  std::shared_ptr<const data::Dataset> dataset(data::Split split) override;
  StateDict random_batch(int64_t size) const override;
  StateDict forward(const StateDict& batch) const override { return (*objective_)(batch, model().training()); }
  void fit_baselines(const std::function<Recipe&()>& run) override;
  Metrics score(data::Split split) override;
  std::filesystem::path sample(const SampleRequest& request) override;
  int64_t generate_like(const StateDict& batch) override;

  std::vector<Prerequisite> prerequisites() override;

  /// Makes the training step, on a body that is not one of the settings'.
  void use_body(geometry::Body body);
  const genmo::Network& network() const { return *network_; }

  const std::unique_ptr<genmo::Options> options;

 private:
  void open_bodies();
  genmo::Needs needed_files(bool for_training, bool for_testing) const;
  bool validates() const { return loop.eval_every > 0 || loop.sample_every > 0; }
  const genmo::OwnSet& own_set();
  const std::vector<genmo::TestSet>& test_sets(data::Split split);
  genmo::Estimate estimate(const StateDict& inputs) const;
  /// From arrays in the plain layout, and the prompts and sound of [sample].
  StateDict requested_inputs(const io::Object& arrays) const;
  StateDict sample_given(const StateDict& conditions);

  std::optional<genmo::Network> network_;
  std::unique_ptr<genmo::Bodies> bodies_;
  std::unique_ptr<genmo::ClipMaker> maker_;
  std::optional<geometry::Body> body_;
  std::optional<genmo::Objective> objective_;
  std::unique_ptr<genmo::OwnSet> own_set_;
  std::map<data::Split, std::vector<genmo::TestSet>> test_sets_;
  Tensor mean_pose_;
};

/// The command line of kinema-genmo.
Program genmo_program();

}  // namespace kinema::trainers
