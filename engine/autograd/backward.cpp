// Walking the tape backwards.
#include <algorithm>
#include <unordered_map>

#include "engine/autograd/autograd.h"
#include "engine/autograd/node.h"
#include "engine/core/layout.h"
#include "engine/core/map.h"
#include "engine/core/storage.h"
#include "engine/ops/reduce.h"

namespace kinema {
namespace {

/// Whether a gradient may be changed in place: ops such as add hand one tensor to several inputs.
bool is_exclusive(const Tensor& gradient) {
  return gradient.storage().use_count() == 1 && gradient.storage()->owns_memory() && is_dense(gradient);
}

class Pass final : Backward {
 public:
  /// With `targets`, only the paths to them are walked, and leaves are treated like any other tensor.
  Pass(const Tensor& output, const std::vector<Tensor>* targets) : into_leaves_(targets == nullptr) {
    collect(output.node());
    if (targets == nullptr) {
      for (const auto& node : order_) state_of(*node).wanted = node->is_leaf ? !node->is_frozen : feeds_wanted(*node);
      return;
    }
    for (auto& [node, state] : states_) state.wanted = false;
    for (const Tensor& target : *targets) {
      if (const auto found = states_.find(target.node().get()); found != states_.end()) found->second.is_target = true;
    }
    for (const auto& node : order_) state_of(*node).wanted = state_of(*node).is_target || feeds_wanted(*node);
  }

  void run(const Tensor& output, const Tensor& upstream, const BackwardOptions& options) {
    const NoGrad no_grad;
    OpObserver* observer = current_observer();
    const ObserverScope unseen(nullptr);
    add({output.node(), output.output_index()}, upstream);
    for (; !order_.empty(); order_.pop_back()) {
      Node& node = *order_.back();
      State& state = state_of(node);
      const bool reached = std::any_of(state.gradients.begin(), state.gradients.end(), std::mem_fn(&Tensor::defined));
      if (reached && feeds_wanted(node)) {
        run_node(node, options.retain_graph);
        if (observer != nullptr) show_gradients(node, *observer);
        if (!state.is_target) state.gradients.clear();
      }
      for (const Node::Edge& input : node.inputs) {
        const bool is_leaf = input.node != nullptr && is_buffered(input);
        if (is_leaf && --state_of(*input.node).uses == 0 && options.on_leaf_done) options.on_leaf_done(*input.node);
      }
    }
  }

  Tensor gradient(const Tensor& target) const {
    const auto found = states_.find(target.node().get());
    return found != states_.end() ? found->second.gradients[target.output_index()] : Tensor();
  }

 private:
  struct State {
    std::vector<Tensor> gradients;
    bool wanted = true;
    bool is_target = false;
    int uses = 0;  ///< by nodes that the pass has yet to go by
  };

  State& state_of(const Node& node) { return states_.at(&node); }
  const Node::Output& output_of(int input) const { return edge(input).node->outputs[edge(input).output]; }
  const Node::Edge& edge(int input) const { return node_->inputs[input]; }
  bool is_buffered(const Node::Edge& edge) const { return into_leaves_ && edge.node->is_leaf; }
  bool is_wanted(const Node::Edge& edge) const { return edge.node != nullptr && states_.at(edge.node.get()).wanted; }

  bool feeds_wanted(const Node& node) const {
    return std::any_of(node.inputs.begin(), node.inputs.end(), [&](const Node::Edge& edge) { return is_wanted(edge); });
  }

  void collect(const std::shared_ptr<Node>& root) {
    const auto visit = [&](const std::shared_ptr<Node>& node) {
      if (node != nullptr && states_.try_emplace(node.get(), State{std::vector<Tensor>(node->outputs.size())}).second) {
        order_.push_back(node);
      }
    };
    visit(root);
    for (size_t next = 0; next < order_.size(); ++next) {
      for (const Node::Edge& input : order_[next]->inputs) {
        visit(input.node);
        if (input.node != nullptr) ++state_of(*input.node).uses;
      }
    }
    std::sort(order_.begin(), order_.end(), [](const auto& a, const auto& b) { return a->sequence < b->sequence; });
  }

  void run_node(Node& node, bool retain_graph) {
    require(node.backward != nullptr, "backward: the graph through ", node.op,
            " was freed by an earlier pass. Give that pass retain_graph");
    const PrecisionScope precision(node.precision);
    if (node.recomputation != nullptr) node.saved = node.recomputation->take(node.position);
    node_ = &node;
    node.backward(*this);
    for (const auto& [input, gradient] : std::exchange(pending_, {})) give(input, gradient);
    if (!retain_graph || node.recomputation != nullptr) node.saved.clear();
    if (!retain_graph) {
      node.backward = nullptr;
      node.remake = nullptr;
      node.recomputation = nullptr;
    }
  }

  void show_gradients(const Node& node, OpObserver& observer) {
    for (const Node::Edge& input : node.inputs) {
      if (!is_wanted(input) || (is_buffered(input) && !input.node->has_gradient)) continue;
      const Tensor& so_far = is_buffered(input) ? input.node->gradient : state_of(*input.node).gradients[input.output];
      if (so_far.defined()) observer.backward(node.op, so_far);
    }
  }

  /// A leaf's buffer, which from here on counts as holding its gradient.
  static GradientSink leaf_sink(Node& leaf) {
    const auto& [shape, strides, dtype] = leaf.outputs[0];
    if (!leaf.gradient.defined()) leaf.gradient = empty_strided(shape, strides, dtype, leaf.device);
    return {leaf.gradient, std::exchange(leaf.has_gradient, true)};
  }

  void add(const Node::Edge& to, Tensor gradient) {
    const Node::Output& output = to.node->outputs[to.output];
    if (gradient.shape() != output.shape) gradient = sum_to(gradient, output.shape, output.dtype);
    if (is_buffered(to)) {
      const GradientSink buffer = leaf_sink(*to.node);
      return buffer.accumulate ? buffer.tensor.add_(gradient) : buffer.tensor.copy_(gradient);
    }
    Tensor& sum = state_of(*to.node).gradients[to.output];
    if (!sum.defined()) {
      sum = gradient.to(output.dtype);
    } else if (is_exclusive(sum)) {
      sum.add_(gradient);
    } else {
      sum = map_as<fn::Add>("backward", output.dtype, sum, gradient);
    }
  }

  const Tensor& upstream(int output) const override { return states_.at(node_).gradients[output]; }
  const Tensor& saved(int index) const override { return node_->saved[index].checked(node_->op); }
  bool needs(int input) const override { return is_wanted(edge(input)); }
  const Dims& shape(int input) const override { return output_of(input).shape; }
  DType dtype(int input) const override { return output_of(input).dtype; }

  void give(int input, const Tensor& gradient) override {
    if (needs(input)) add(edge(input), gradient);
  }

  GradientSink sink(int input, const Dims& strides, DType dtype) override {
    const Node::Edge& to = edge(input);
    const Node::Output& output = output_of(input);
    const auto with_strides = [&](const Tensor& t) { return t.as_strided(output.shape, strides, t.offset()); };
    if (dtype == output.dtype && is_buffered(to)) {
      if (has_strides(Tensor(nullptr, dtype, output.shape, output.strides, 0), strides)) {
        const GradientSink buffer = leaf_sink(*to.node);
        return {with_strides(buffer.tensor), buffer.accumulate};
      }
    } else if (dtype == output.dtype) {
      const Tensor& sum = state_of(*to.node).gradients[to.output];
      if (sum.defined() && is_exclusive(sum) && has_strides(sum, strides)) return {with_strides(sum), true};
    }
    return {pending_.emplace_back(input, empty_strided(output.shape, strides, dtype, to.node->device)).second, false};
  }

  Tensor accumulator(int input) override {
    const GradientSink target = sink(input, output_of(input).strides, dtype(input));
    if (!target.accumulate) target.tensor.fill_(0);
    return target.tensor;
  }

  bool into_leaves_;
  std::vector<std::shared_ptr<Node>> order_;  ///< by rising sequence; the pass consumes it from the back
  std::unordered_map<const Node*, State> states_;
  const Node* node_ = nullptr;                   ///< the one whose backward is running
  std::vector<std::pair<int, Tensor>> pending_;  ///< its sinks that are not yet part of a gradient
};

Tensor starting_gradient(const char* op, const Tensor& output, const Tensor& upstream) {
  require(output.requires_grad(), op, ": ", output, " does not depend on any leaf, or was computed under NoGrad");
  if (!upstream.defined()) {
    require(output.numel() == 1, op, ": ", output, " is not a single number, so it needs an upstream gradient");
    return ones(output.shape(), output.dtype(), output.device());
  }
  require(upstream.shape() == output.shape(), op, ": the upstream gradient is ", upstream, ", the output ", output);
  return upstream.detach();
}

}  // namespace

void backward(const Tensor& output, const BackwardOptions& options) {
  const Tensor upstream = starting_gradient("backward", output, options.upstream);
  Pass(output, nullptr).run(output, upstream, options);
}

std::vector<Tensor> grad(const Tensor& output, const std::vector<Tensor>& inputs, const BackwardOptions& options) {
  const Tensor upstream = starting_gradient("grad", output, options.upstream);
  Pass pass(output, &inputs);
  pass.run(output, upstream, options);
  std::vector<Tensor> gradients;
  gradients.reserve(inputs.size());
  for (const Tensor& input : inputs) gradients.push_back(pass.gradient(input));
  return gradients;
}

}  // namespace kinema
