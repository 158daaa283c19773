// What is learnt: networks, data and a loss. A step and a validation need no more, and so no settings and no files.
#pragma once

#include "data/dataset.h"
#include "engine/core/stream.h"
#include "engine/nn/scope.h"
#include "trainers/core/loop_config.h"

namespace kinema::trainers {

/// A stretch of training with a loss of its own.
struct Phase {
  std::string name;
  int64_t first_step = 0;  ///< as the number of updates before it
  /// The parameters that are meant to get no gradient, as prefixes of NETWORK.KEY: "model.encoder.".
  std::vector<std::string> resting;
  /// What its steps run in place of Task::forward, if given. One backward pass from its "loss" serves every optimiser.
  std::function<StateDict(const StateDict& batch)> forward;
};

/// Named numbers, in the order in which to show them.
using Metrics = std::vector<std::pair<std::string, double>>;

class Task {
 public:
  virtual ~Task() = default;

  /// Split::validation is asked for only if the recipe's `holdout` has one.
  virtual std::shared_ptr<const data::Dataset> dataset(data::Split split) = 0;
  /// Shaped like a batch of `dataset`, from the current RandomScope.
  virtual StateDict random_batch(int64_t size) const = 0;
  /// "loss" is what training lowers. Every other result without axes is logged too, as a mean over samples.
  virtual StateDict forward(const StateDict& batch) const = 0;

  /// Moves a batch of `dataset` to the networks' device. What a task caches for a sample, it can make here.
  virtual StateDict to_device(const StateDict& batch) const;
  /// For a loss that divides by something else than the number of samples, such as that of the real frames. These
  /// counts are summed over all the ranks, and each part of the batch that `forward` gets has them as "whole/NAME".
  virtual StateDict counts_of(const StateDict& /*batch*/) const { return {}; }
  /// Held-out figures that are no mean over samples, such as a perplexity. They follow from the results of `forward`
  /// that are named "mean/NAME", which are averaged over the whole set, and replace any of their names.
  virtual Metrics figures_of(const StateDict& /*means*/) const { return {}; }

  /// The one that is trained.
  const nn::Weights& model() const { return networks.at("model"); }
  /// Of the update that follows `done` others.
  const Phase& phase_at(int64_t done) const;

  LoopConfig loop;
  /// "model", and any others that a checkpoint must hold too.
  std::map<std::string, nn::Weights> networks;
  /// For the other networks that learn, if they have been made. They share the schedule of "model".
  std::map<std::string, OptimizerConfig> other_optimizers;
  /// By rising first step, from 0.
  std::vector<Phase> phases{Phase{}};

 private:
  mutable std::optional<Uploader> uploader_;
};

/// Evaluation mode without gradients, in a given precision and with draws of its own.
void without_training(const Task& task, Precision precision, const std::function<void()>& work);

/// Applies `f` to a batch on the CPU, `size` samples at a time and on the model's device, and joins the results on
/// the CPU.
Tensor in_groups(const Task& task, const StateDict& batch, int64_t size,
                 const std::function<Tensor(const StateDict&)>& f);

}  // namespace kinema::trainers
