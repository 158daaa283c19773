#pragma once

#include <deque>

#include "engine/compiler/compiler.h"
#include "engine/core/graphed.h"
#include "engine/optim/loss_scaler.h"
#include "engine/optim/optimizer.h"
#include "trainers/core/task.h"

namespace kinema::trainers {

/// The training step: what `train`, `bench`, `describe` and `replay` all run, over the ranks of the current group. Once
/// the step's number and rate are on the device, nothing in it waits for the device or depends on a value there, so on
/// a GPU it is one graph.
class Stepper {
 public:
  /// Its networks have been made.
  explicit Stepper(const Task& task);

  /// One update, on this rank's part of the batch. Returns the results of the task's forward, those without axes as
  /// means over the global batch, with "grad_norm" (before clipping), "NETWORK_grad_norm" for each other network that
  /// learns, and "skipped": an update whose loss or any gradient is not finite changes nothing but the loss scale.
  StateDict step(const StateDict& batch);

  /// The two halves of `step`, for those who look at the gradients in between, and never a graph. `draws` replace the
  /// generator's.
  StateDict differentiate(const StateDict& batch, const StateDict& draws = {});
  StateDict update(StateDict results);
  /// Instead of `update`: forgets the gradients and the staged buffers.
  void discard();

  int64_t steps_done() const { return steps_done_; }
  /// Of the latest step.
  double lr() const { return learners_[0].optimizer.options().lr; }
  Precision precision() const { return learners_[0].optimizer.options().precision; }
  /// The parameters that the latest step did not reach, and that its phase does not rest.
  const std::vector<std::string>& unused_parameters() const { return unused_; }

  /// The moving averages of the parameters of "model", if any are kept. Every rank calls it together.
  StateDict averages() const { return learners_[0].optimizer.averages(); }
  void load_averages(const StateDict& averages, std::string_view source) const;

  /// A network with its optimiser.
  struct Learner {
    std::string network;
    std::string prefix;  ///< of its figures and its optimiser's part: "" for "model", else "NETWORK_"
    double lr;           ///< before the schedule
    optim::Optimizer optimizer;
  };
  /// The first is "model".
  const std::deque<Learner>& learners() const { return learners_; }

  /// The networks' and the optimisers' state, possibly as views. Every rank calls it together.
  std::map<std::string, StateDict> parts() const;
  /// Takes the step number, the optimisers' state and the other learners' weights; what the checkpoint lacks of them
  /// starts afresh. The weights of "model" must have been loaded.
  void resume(const Checkpoint& checkpoint);

 private:
  Tensor loss_scale() const { return scaler_ ? scaler_->scale() : Tensor(); }

  void add_learner(const std::string& network, const OptimizerConfig& config);
  void note_unused();
  /// All that a step needs from the host.
  void set_clock_and_rates();
  StateDict take_gradients(const StateDict& batch, const StateDict& draws);
  StateDict apply_gradients(StateDict results);

  const Task& task_;
  dist::Communicator& group_;
  std::deque<Learner> learners_;
  std::optional<optim::LossScaler> scaler_;
  Tensor clock_;
  int64_t steps_done_ = 0;
  std::vector<std::string> unused_;
  Compiler compiled_;
  Graphed graphed_;
};

}  // namespace kinema::trainers
