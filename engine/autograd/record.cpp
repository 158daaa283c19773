// Building the tape, and recomputation, which is a way of building it twice.
#include "engine/autograd/record.h"

#include <algorithm>
#include <atomic>

#include "engine/autograd/autograd.h"
#include "engine/autograd/node.h"
#include "engine/core/launch.h"
#include "engine/core/layout.h"
#include "engine/core/storage.h"

namespace kinema {
namespace {

thread_local std::shared_ptr<Recomputation> first_run;
thread_local Recomputation* second_run = nullptr;
thread_local OpObserver* observer = nullptr;

/// Frees what only this node kept alive in a loop, since a long chain of destructors would overflow the stack.
void destroy(Node* node) {
  std::vector<Node::Edge> edges = std::move(node->inputs);
  delete node;
  while (!edges.empty()) {
    const std::shared_ptr<Node> input = std::move(edges.back().node);
    edges.pop_back();
    if (input.use_count() != 1) continue;
    for (Node::Edge& edge : std::exchange(input->inputs, {})) edges.push_back(std::move(edge));
  }
}

std::shared_ptr<Node> make_node(const char* op, std::span<Tensor> outputs) {
  static std::atomic<uint64_t> sequence;
  std::shared_ptr<Node> node(new Node{op, sequence++, outputs[0].device(), current_precision()}, destroy);
  for (Tensor& output : outputs) {
    const Dims& shape = output.shape();
    output.attach(node, static_cast<int>(node->outputs.size()));
    node->outputs.push_back({shape, strides_in_order(shape, memory_order(shape, output.strides())), output.dtype()});
  }
  return node;
}

Node& leaf_node(const char* op, const Tensor& tensor) {
  require(tensor.requires_grad() && tensor.node()->is_leaf, op, ": ", tensor, " is not a leaf of a graph");
  return *tensor.node();
}

}  // namespace

bool& grad_switch() {
  thread_local bool enabled = true;
  return enabled;
}

bool grad_enabled() { return grad_switch(); }
NoGrad::NoGrad() : enabled_(grad_switch(), false) {}

ObserverScope::ObserverScope(OpObserver* value) : observer_(observer, value) {}
OpObserver* current_observer() { return observer; }

Tensor leaf(const Tensor& tensor) {
  require(is_floating(tensor.dtype()), "leaf: only floating-point tensors have gradients, got ", tensor);
  Tensor result = tensor.detach();
  make_node("leaf", {&result, 1})->is_leaf = true;
  return result;
}

Tensor gradient_of(const Tensor& leaf) {
  const Node& node = leaf_node("gradient_of", leaf);
  return node.has_gradient ? node.gradient : Tensor();
}

void clear_gradient(const Tensor& leaf) {
  Node& node = leaf_node("clear_gradient", leaf);
  node.has_gradient = false;
  // The caller may still hold a gradient that backward allocated; only a given buffer is written again.
  if (!node.gradient_is_given) node.gradient = {};
}

void set_gradient_buffer(const Tensor& leaf, const Tensor& buffer) {
  Node& node = leaf_node("set_gradient_buffer", leaf);
  require(
      buffer.shape() == leaf.shape() && buffer.dtype() == leaf.dtype() && has_strides(buffer, node.outputs[0].strides),
      "set_gradient_buffer: ", buffer, " is not laid out like ", leaf);
  if (node.has_gradient) buffer.copy_(node.gradient);
  node.gradient = buffer;
  node.gradient_is_given = true;
}

bool is_recorded(std::span<const Tensor> inputs) {
  return grad_enabled() && std::any_of(inputs.begin(), inputs.end(), [](const Tensor& t) { return t.requires_grad(); });
}

void record_outputs(const char* op, std::span<Tensor> outputs, std::span<const Tensor> inputs,
                    std::initializer_list<Tensor> saved, BackwardFunction backward) {
  if (OpObserver* watching = observer) {
    const ObserverScope unseen(nullptr);
    const NoGrad unrecorded;
    watching->forward(op, inputs, outputs[0]);
  }
  if (!is_recorded(inputs) || !is_floating(outputs[0].dtype())) return;
  const auto node = make_node(op, outputs);
  node->backward = std::move(backward);
  for (const Tensor& input : inputs) node->inputs.push_back({input.node(), input.output_index()});

  if (saved.size() == 0) return;
  if (second_run != nullptr) {
    second_run->saved.emplace_back(saved.begin(), saved.end());
  } else if (first_run != nullptr) {
    node->recomputation = first_run;
    node->position = first_run->saved_counts.size();
    first_run->saved_counts.push_back(saved.size());
  } else {
    node->saved = std::vector<SavedTensor>(saved.begin(), saved.end());
  }
}

Tensor recompute(std::function<Tensor(const Tensor&)> function, const Tensor& input) {
  if (!grad_enabled() || first_run != nullptr || second_run != nullptr) return function(input);
  const Scoped scope(first_run, std::make_shared<Recomputation>(
                                    Recomputation{std::move(function), input, input.storage()->version(),
                                                  current_precision(), random_state(), &dist::current_group()}));
  return first_run->function(input);
}

bool is_recomputing() { return second_run != nullptr; }

std::vector<SavedTensor> Recomputation::take(size_t position) {
  if (saved.empty() || saved[position].empty()) {
    require(input.storage()->version() == input_version, "backward: recompute saved ", input,
            ", which has been changed in place since. Change a clone() instead");
    saved.clear();
    const Scoped running(second_run, this);
    const Scoped recording(grad_switch(), true);
    const Scoped uncounted(detail::flop_counter(), 0.0);
    const PrecisionScope same_precision(precision);
    const RandomScope same_draws(random);
    const dist::GroupScope same_ranks(*group);
    function(input);
    require(std::equal(saved.begin(), saved.end(), saved_counts.begin(), saved_counts.end(),
                       [](const auto& tensors, size_t count) { return tensors.size() == count; }),
            "recompute: the function ran different ops the second time");
  }
  return std::exchange(saved[position], {});
}

}  // namespace kinema
