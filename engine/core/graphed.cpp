#include "engine/core/graphed.h"

#include <algorithm>
#include <atomic>

#include "engine/compiler/compiler.h"
#include "engine/compiler/trace.h"
#include "engine/core/graph.h"
#include "engine/core/precision.h"
#include "engine/core/profile.h"
#include "engine/dist/communicator.h"

namespace kinema {
namespace {

std::atomic<bool> graphs_are_on = true;
thread_local bool is_inside_one = false;

std::string signature_of(const StateDict& inputs, int64_t variant) {
  std::string text = concat(variant, ' ', current_precision());
  for (const auto& [name, input] : inputs) text += concat('\n', name, ' ', input, ' ', input.strides());
  return text;
}

StateDict copies_of(const StateDict& tensors) {
  StateDict copies;
  for (const auto& [name, tensor] : tensors) copies.set(name, tensor.detach().clone());
  return copies;
}

}  // namespace

void use_graphs(bool on) { graphs_are_on = on; }

Graphed::Graphed(Device device, dist::Communicator* group) : device_(device), group_(group) {}
Graphed::~Graphed() = default;

/// NCCL demands that a collective be in a graph on all ranks or on none.
bool Graphed::on_every_rank(bool own) const {
  if (group_ == nullptr) return own;
  const std::vector<std::string> answers = group_->exchange(own ? "yes" : "", "the step's graph");
  return std::none_of(answers.begin(), answers.end(), [](const std::string& answer) { return answer.empty(); });
}

StateDict Graphed::operator()(const Function& function, const StateDict& inputs, int64_t variant) {
  has_replayed_ = false;
  if (is_inside_one || Graph::recording() != nullptr) return function(inputs);
  const Scoped inside(is_inside_one, true);
  const compiler::Untraced on_its_own;
  if (device_.kind != Device::Kind::cuda || !graphs_are_on) return function(inputs);

  const std::string signature = signature_of(inputs, variant);
  const bool repeats = std::exchange(latest_, signature) == signature, is_allowed = !is_profiling();
  if (graph_ && !graph_->is_intact()) graph_.reset();
  has_replayed_ = on_every_rank(is_allowed && graph_ && recorded_ == signature);
  if (has_replayed_) return replay(inputs);

  const CachingAllocator& allocator = device_state(device_).allocator;
  const uint64_t contacts = host_contacts();
  const int64_t shortages = allocator.shortages();
  StateDict outputs = function(inputs);
  if (allocator.shortages() != shortages && signature != recorded_) too_large_ = signature;
  const bool is_plain = std::all_of(inputs.begin(), inputs.end(), [&](const StateDict::Entry& input) {
    return input.second.device() == device_ && !input.second.requires_grad();
  });
  if (on_every_rank(is_allowed && repeats && is_plain && host_contacts() == contacts && signature != too_large_)) {
    record(function, inputs);
    recorded_ = signature;
  }
  return outputs;
}

StateDict Graphed::compiled(const Function& function, const StateDict& inputs) {
  return (*this)([&](const StateDict& in) { return compiler_for(device_)([&] { return function(in); }); }, inputs);
}

void Graphed::record(const Function& function, const StateDict& inputs) {
  graph_.reset();
  outputs_ = {};
  inputs_ = copies_of(inputs);
  try {
    graph_ = std::make_unique<Graph>(device_, [&] { outputs_ = function(inputs_); });
  } catch (const OutOfMemory& error) {
    fail<OutOfMemory>(error.what(),
                      ". It did fit before it was recorded as a graph, which machine.graphs=false turns off");
  }
}

StateDict Graphed::replay(const StateDict& inputs) const {
  for (const auto& [name, input] : inputs) inputs_.at(name).copy_(input);
  graph_->launch();
  return copies_of(outputs_);
}

}  // namespace kinema
