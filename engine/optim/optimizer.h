#pragma once

#include <map>
#include <optional>

#include "engine/core/operand.h"
#include "engine/core/precision.h"
#include "engine/core/state_dict.h"
#include "engine/dist/gradient_buckets.h"
#include "engine/optim/group.h"

namespace kinema::optim {

/// AdamW, SGD or Muon, with clipping and a moving average of the weights.
///
/// It moves its parameters into one flat buffer, beside flat gradients, moments and 16-bit copies. Backward writes
/// straight into that gradient buffer, and AdamW's update is two passes over it: one for the norm, one for all the
/// rest. Every number that changes between steps is on the device, so a step needs nothing from the host.
class Optimizer {
 public:
  struct Options {
    double lr = 1e-3;
    double beta1 = 0.9, beta2 = 0.999;
    double epsilon = 1e-8;
    double weight_decay = 0;
    double max_norm = 0;                    ///< of all gradients together; 0 does not clip
    double average_decay = 0;               ///< 0 keeps no moving average
    bool averages_idle = true;              ///< the average also follows a parameter that had no gradient
    Precision precision = Precision::fp32;  ///< a 16-bit one has the update also write the rounded weights

    /// Gradients are summed, not averaged, over these ranks. Every member but `set_lr` is then a collective.
    dist::Communicator* group = &dist::current_group();
    int64_t bucket_bytes = 16 << 20;
    /// ZeRO-1: each rank keeps the moments of its own part of each bucket, updates that, and shares the new weights.
    bool shard_state = false;

    Method method = Method::adamw;
    double momentum = 0.95;  ///< of SGD and Muon
    bool nesterov = true;
    std::map<std::string, Group> groups;  ///< by a parameter's name
  };

  /// `parameters` are dense f32 leaves on one device, each with a storage of its own, as a Scope makes them.
  Optimizer(StateDict parameters, const Options& options);

  const Options& options() const { return options_; }
  const StateDict& parameters() const { return parameters_; }
  /// Of each parameter, in order.
  const std::vector<Method>& methods() const { return methods_; }
  void set_lr(double lr);

  /// For BackwardOptions::on_leaf_done in a step's last backward: lets the exchange of gradients begin early.
  void gradient_done(const Node& leaf);

  /// Completes the exchange, and gives the L2 norm of the gradients divided by `loss_scale`. Not finite if any gradient
  /// is not. Once a step.
  Tensor gradient_norm(const Tensor& loss_scale = {});

  /// Updates the parameters that have a gradient, unless `apply` (one bool on the device) is false, then clears the
  /// gradients. A parameter without a gradient keeps its moments and its step count.
  void update(const Tensor& norm, const Tensor& apply, const Tensor& loss_scale = {});

  /// Both passes. An update with a gradient that is not finite is skipped. Returns the norm.
  Tensor step();

  /// The whole state, however it is sharded, with PyTorch's names: NAME.step, and NAME.exp_avg with NAME.exp_avg_sq or
  /// else NAME.momentum_buffer. It may be views of live buffers.
  StateDict state_dict() const;
  /// A parameter that `state` does not mention starts afresh.
  void load(const StateDict& state, std::string_view source) const;

  /// The moving average of each parameter, or nothing if none is kept. Likewise whole, and possibly views.
  StateDict averages() const;
  /// A parameter that `averages` does not mention starts from its weight.
  void load_averages(const StateDict& averages, std::string_view source) const;

 private:
  using Range = dist::GradientBuckets::Range;
  /// A stretch that this rank updates: where it is in the flat buffers, and where in the moments.
  struct Shard {
    Range flat, state;
  };

  /// Returns each chunk's parameter.
  std::vector<int32_t> lay_out();
  void settle_groups(Device device);
  /// What of each shard lies in that part of the flat buffers.
  std::vector<Shard> shards_in(const Range& region) const;
  Tensor owners_of(const Range& flat) const;

  Tensor part(const Tensor& flat, size_t parameter) const;
  void declare_done(size_t parameter);
  Tensor rates(const Tensor& norm, const Tensor& apply, const Tensor& loss_scale);
  void update_by_momentum(const Tensor& table, const Tensor& average_rate);
  void orthogonalize_steps();
  /// `region` is the start of the flat buffers, as far as they have such a state.
  Tensor unsharded(const Tensor& state, const Range& region) const;
  void keep_own_part(const Tensor& state, const Tensor& whole, const Range& region) const;
  StateDict by_name(const Tensor& flat) const;
  StateDict name_state(const Tensor& first, const Tensor& second) const;

  StateDict parameters_;
  Options options_;
  std::vector<Method> methods_;
  std::vector<int64_t> offsets_;
  Range all_{}, adam_{}, muon_{};  ///< of the flat buffers, where SGD's parameters lie between the last two
  std::unordered_map<const Node*, size_t> positions_;
  std::optional<dist::GradientBuckets> buckets_;
  std::vector<Shard> shards_;
  Tensor weights_, gradients_, rounded_, owners_;    ///< flat
  Tensor first_moments_, second_moments_, average_;  ///< the shards, end to end
  Tensor lr_;
  Operand lr_scales_ = 1.0, decays_ = 0.0, beta1s_ = 0.0;  ///< one a parameter, or one for all
  Tensor steps_, has_gradient_;                            ///< one a parameter
  std::vector<uint8_t> had_gradient_;
};

}  // namespace kinema::optim
