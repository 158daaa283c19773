// Video Prediction Policy's second stage: the planner learns from a frozen video model's features.
#pragma once

#include "trainers/core/program.h"
#include "trainers/vpp/instructions.h"
#include "trainers/vpp/windows.h"

namespace kinema::trainers {

/// Its function "plan" gives actions from rgb_static, rgb_gripper and the `utf8` of an instruction.
class VppRecipe : public Recipe {
 public:
  VppRecipe();

  void build(const Setup& setup) override;
  std::shared_ptr<const data::Dataset> dataset(data::Split split) override { return windows(split); }
  StateDict random_batch(int64_t size) const override;
  StateDict to_device(const StateDict& batch) const override;
  /// The batch has "actions" and "goal", and either "features" or a "context" with "latents" or "images".
  StateDict forward(const StateDict& batch) const override;
  std::string ranked_by() const override { return "action_mse"; }
  void fit_baselines(const std::function<Recipe&()>& run) override;
  Metrics score(data::Split split) override;
  std::filesystem::path sample(const SampleRequest& request) override;
  std::vector<Prerequisite> prerequisites() override;

  /// Makes the frozen networks, if that has not been done. `build` leaves it for later unless it must know their sizes
  /// or steps will be taken.
  void load_frozen();
  /// The same from other sources, in place of the files that the settings name. Before `build`.
  void adopt_frozen(const FrozenSources& sources, Device device);
  /// For batches that bring their own features. Before `build`.
  void do_without_frozen() { needs_frozen_ = false; }

  /// "context" and "goal", each a batch of one.
  StateDict embed(const std::string& instruction) const {
    return instructions()(instructions().tokenise(tokenizer_, instruction));
  }
  /// [batch, action_seq_len, action_dim], as closed-loop control plans them. The batch is as for `forward`.
  Tensor plan_for_control(const StateDict& batch) const;
  /// [action_seq_len, action_dim], from what Policy::step takes.
  Tensor plan(const Tensor& rgb_static, const Tensor& rgb_gripper, const std::string& instruction);
  int64_t multistep() const { return config.multistep > 0 ? config.multistep : config.planner.actions.action_seq_len; }

  const vpp::Planner& planner() const { return planner_.value(); }
  const InstructionEncoder& instructions() const { return instructions_.value(); }
  Tensor memory(const StateDict& batch) const;

  VppConfig config;

 private:
  void check_settings() const;
  std::filesystem::path data_root();
  /// It generates the task first, if that is the data.
  std::filesystem::path folder_of(data::Split split);
  void settle_by_length();
  std::string probe_encoder() const;
  std::shared_ptr<const Windows> windows(data::Split split);

  Setup setup_;
  bool needs_frozen_ = true;
  std::optional<vpp::Planner> planner_;
  std::optional<vpp::Foresight> foresight_;
  std::optional<InstructionEncoder> instructions_;
  data::ClipTokenizer tokenizer_;
  std::string encoder_identity_;  ///< all that the VAE's results depend on
  std::shared_ptr<data::DiskCache> cache_;
  std::map<data::Split, std::shared_ptr<const Windows>> splits_;
  Tensor mean_action_;
  std::string instruction_;  ///< the latest that `plan` was given
  StateDict embedded_;
};

/// The command line of kinema-vpp.
Program vpp_program();

}  // namespace kinema::trainers
