// Video Prediction Policy's second stage: the planner learns from a frozen video model's features.
#pragma once

#include "engine/core/graphed.h"
#include "models/vpp/foresight.h"
#include "models/vpp/normalizer.h"
#include "models/vpp/planner.h"
#include "trainers/core/program.h"

namespace kinema::data {
class CalvinSplit;
class ClipTokenizer;
struct Recording;
}  // namespace kinema::data

namespace kinema::trainers {

struct FrozenSources;
class InstructionEncoder;
struct VppConfig;
class Windows;

/// Its function "plan" gives actions from the `utf8` of an instruction, and one observation as vpp::Policy takes it.
class VppRecipe : public Recipe {
 public:
  VppRecipe();
  ~VppRecipe() override;

  void build(const Setup& setup) override;
  std::shared_ptr<const data::Dataset> dataset(data::Split split) override;
  StateDict random_batch(int64_t size) const override;
  StateDict to_device(const StateDict& batch) const override;
  /// The batch has "actions", "goal", any "state", and either "features" or a "context" with "latents" or "images".
  StateDict forward(const StateDict& batch) const override;
  void fit_baselines(const std::function<Recipe&()>& run) override;
  Metrics score(data::Split split) override;
  std::filesystem::path sample(const SampleRequest& request) override;
  int64_t generate_like(const StateDict& batch) override;
  std::vector<Prerequisite> prerequisites() override;

  /// Makes the frozen networks, if that has not been done. `build` leaves it for later unless it must know their sizes
  /// or steps will be taken.
  void load_frozen();
  /// The same from other sources, in place of the files that the settings name. Before `build`.
  void adopt_frozen(const FrozenSources& sources, Device device);
  /// For batches that bring their own features. Before `build`.
  void do_without_frozen() { needs_frozen_ = false; }

  /// "context" and "goal", each a batch of one.
  StateDict embed(const std::string& instruction) const;
  /// [batch, action_seq_len, action_dim], as closed-loop control plans them. The batch is as for `forward`.
  Tensor plan_for_control(const StateDict& batch) const;
  /// The same on the host, with noise of this number. On a GPU it is soon one graph, so the settings must not change.
  Tensor plan_in_one_graph(StateDict batch, int64_t number);
  /// From what vpp::Policy takes.
  StateDict batch_of(const StateDict& observation, const std::vector<std::string>& instructions);
  int64_t multistep() const;

  const vpp::Planner& planner() const { return planner_.value(); }
  const InstructionEncoder& instructions() const { return *instructions_; }
  Tensor memory(const StateDict& batch) const;

  const std::unique_ptr<VppConfig> config;
  /// If given, it opens each split in place of data.path.
  std::function<data::Recording(data::Split)> recordings;

 private:
  Tensor unchecked_plan(const StateDict& batch) const;
  void check_settings() const;
  std::filesystem::path data_root();
  /// It generates the task first, if that is the data.
  std::filesystem::path folder_of(data::Split split);
  data::CalvinSplit open(data::Split split);
  void settle_by_length();
  void measure_statistics(const data::CalvinSplit& split);
  void make_normalizers();
  std::string probe_encoder() const;
  std::shared_ptr<const Windows> windows(data::Split split);

  Setup setup_;
  bool needs_frozen_ = true, is_new_run_ = false;
  std::optional<vpp::Planner> planner_;
  std::optional<vpp::Foresight> foresight_;
  std::unique_ptr<InstructionEncoder> instructions_;
  std::unique_ptr<data::ClipTokenizer> tokenizer_;
  vpp::Normalizer actions_, states_;
  std::string encoder_identity_;  ///< all that the VAE's results depend on
  std::shared_ptr<data::DiskCache> cache_;
  std::map<data::Split, std::shared_ptr<const Windows>> splits_;
  std::optional<Graphed> graphed_;
  Tensor mean_action_;
  std::map<std::string, StateDict> embedded_;  ///< the latest instructions that `batch_of` was given
};

/// The command line of kinema-vpp.
Program vpp_program();

}  // namespace kinema::trainers
