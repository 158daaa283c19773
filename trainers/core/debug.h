// Ways to look inside a training step. They wait for the device, so they are for finding faults, not for every run.
#pragma once

#include "engine/autograd/observer.h"
#include "trainers/core/task.h"

namespace kinema::trainers {

/// Watches the ops of a step. An op's output is named after the layer whose weight it took.
class Probe final : public OpObserver {
 public:
  /// Keeps the outputs of the layers that match one of the globs `wanted`.
  Probe(const Task& task, bool checks_finite, std::vector<std::string> wanted = {});

  void forward(const char* op, std::span<const Tensor> inputs, const Tensor& output) override;
  void backward(const char* op, const Tensor& gradient) override;

  /// Where the first value that is not finite came from; empty if there was none.
  const std::string& first_fault() const { return first_fault_; }
  /// A layer that ran again has "#1", "#2", ... after its name.
  const StateDict& activations() const { return activations_; }

 private:
  std::string layer_of(std::span<const Tensor> inputs) const;

  std::unordered_map<const Storage*, std::string> layers_;
  bool checks_finite_;
  std::vector<std::string> wanted_;
  std::string latest_layer_, first_fault_;
  StateDict activations_;
};

/// "grad_norm/LAYER" for each layer that has gradients, divided by `loss_scale` if that is given.
StateDict layer_gradient_norms(const StateDict& parameters, const Tensor& loss_scale);

/// Every rank calls it together. If some tensor's bits are not the same on all, each throws an Error that names it.
void compare_ranks(const Checkpoint& checkpoint);

}  // namespace kinema::trainers
