#include "trainers/core/debug.h"

#include <fnmatch.h>

#include "engine/autograd/autograd.h"
#include "engine/dist/communicator.h"
#include "engine/ops/ops.h"
#include "trainers/core/log.h"

namespace kinema::trainers {
namespace {

std::string layer_name(const std::string& weight) { return weight.substr(0, weight.rfind('.')); }

bool is_finite(const Tensor& x) {
  return !x.defined() || !is_floating(x.dtype()) || x.numel() == 0 || amin(isfinite(x.detach())).item() != 0;
}

}  // namespace

Probe::Probe(const Task& task, bool checks_finite, std::vector<std::string> wanted)
    : checks_finite_(checks_finite), wanted_(std::move(wanted)) {
  for (const auto& [network, weights] : task.networks) {
    for (const auto& [name, tensor, role] : weights.all()) {
      if (role != nn::Role::buffer)
        layers_[tensor.storage().get()] = (network == "model" ? "" : network + ".") + layer_name(name);
    }
  }
}

std::string Probe::layer_of(std::span<const Tensor> inputs) const {
  for (const Tensor& input : inputs) {
    if (const auto found = layers_.find(input.storage().get()); found != layers_.end()) return found->second;
  }
  return "";
}

void Probe::forward(const char* op, std::span<const Tensor> inputs, const Tensor& output) {
  if (std::any_of(inputs.begin(), inputs.end(), [&](const Tensor& x) { return x.storage() == output.storage(); }))
    return;  // a view
  const std::string layer = layer_of(inputs);
  if (checks_finite_ && first_fault_.empty() && !is_finite(output)) {
    const std::string place = !layer.empty() ? " in " + layer : !latest_layer_.empty() ? " after " + latest_layer_ : "";
    const bool made_here = std::all_of(inputs.begin(), inputs.end(), is_finite);
    first_fault_ = concat(made_here ? "the output of " : "an input of ", op, place);
  }
  if (layer.empty()) return;
  latest_layer_ = layer;
  if (std::none_of(wanted_.begin(), wanted_.end(),
                   [&](const std::string& glob) { return fnmatch(glob.c_str(), layer.c_str(), 0) == 0; }))
    return;
  std::string name = layer;
  for (int use = 1; activations_.contains(name); ++use) name = concat(layer, '#', use);
  activations_.set(name, output.detach().to(Device::cpu()).clone());
}

void Probe::backward(const char* op, const Tensor& gradient) {
  if (checks_finite_ && first_fault_.empty() && !is_finite(gradient)) {
    first_fault_ = concat("the backward of ", op, ", in a gradient of shape ", gradient.shape());
  }
}

StateDict layer_gradient_norms(const StateDict& parameters, const Tensor& loss_scale) {
  StateDict squares, norms;
  for (const auto& [name, parameter] : parameters) {
    const Tensor gradient = gradient_of(parameter);
    if (!gradient.defined()) continue;
    const std::string key = "grad_norm/" + layer_name(name);
    squares.set(key, squares.contains(key) ? squares.at(key) + sum_of_squares(gradient) : sum_of_squares(gradient));
  }
  for (const auto& [key, total] : squares)
    norms.set(key, loss_scale.defined() ? sqrt(total) / loss_scale : sqrt(total));
  return norms;
}

void compare_ranks(const Checkpoint& checkpoint) {
  dist::Communicator& group = dist::current_group();
  for (const auto& [part, tensors] : checkpoint.parts) {
    for (const auto& [name, tensor] : tensors) {
      const Tensor copy = tensor.detach().to(Device::cpu()).contiguous();
      const std::string_view bytes(static_cast<const char*>(copy.raw_data()), copy.nbytes());
      const auto hashes = group.exchange(concat(std::hash<std::string_view>()(bytes)), "the comparison of the ranks");
      for (int rank = 1; rank < group.size(); ++rank) {
        require<Error>(hashes[rank] == hashes[0], "after step ", checkpoint.step, ", ranks 0 and ", rank, " differ in ",
                       name, " of the ", part, ". Start every rank with the same build, settings and kind of device");
      }
    }
  }
  if (group.size() > 1)
    note(concat("after step ", checkpoint.step, ", all ", group.size(), " ranks hold the same bits"));
}

}  // namespace kinema::trainers
