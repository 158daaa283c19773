// Backward, and the ways in which Python joins it: functions with a gradient of their own, hooks and recomputation.
#include "engine/autograd/autograd.h"

#include "engine/autograd/node.h"
#include "python/bindings/bindings.h"

namespace kinema::python {
namespace {

void run_backward(const Tensor& output, const Maybe& upstream, bool retain_graph) {
  backward(output, {given(upstream), retain_graph});
}

std::vector<Maybe> gradients(const Tensor& output, const std::vector<Tensor>& inputs, const Maybe& upstream,
                             bool retain_graph) {
  std::vector<Maybe> results;
  for (const Tensor& gradient : grad(output, inputs, {given(upstream), retain_graph}))
    results.push_back(maybe(gradient));
  return results;
}

/// `backward(upstreams, saved)` returns a gradient or None for each input.
std::vector<Tensor> record_function(std::vector<Tensor> outputs, const std::vector<Tensor>& inputs,
                                    const std::vector<Tensor>& saved, nb::callable backward) {
  const auto run = [function = hold(std::move(backward)),
                    counts = std::array{outputs.size(), saved.size()}](Backward& b) {
    std::vector<Tensor> upstreams, kept;
    for (int i = 0; i < static_cast<int>(counts[0]); ++i) upstreams.push_back(b.upstream(i));
    for (int i = 0; i < static_cast<int>(counts[1]); ++i) kept.push_back(b.saved(i));
    std::vector<Maybe> results;
    {
      const nb::gil_scoped_acquire locked;
      results = nb::cast<std::vector<Maybe>>((*function)(upstreams, kept));
    }
    for (int i = 0; i < std::ssize(results); ++i) {
      if (results[i]) b.give(i, results[i]->detach());
    }
  };
  for (Tensor& output : outputs) output = output.detach();
  record_outputs("function", outputs, inputs, {}, run);
  if (outputs[0].requires_grad()) outputs[0].node()->saved = std::vector<SavedTensor>(saved.begin(), saved.end());
  return outputs;
}

/// A node's view of the pass, with another gradient for one of its outputs.
class Hooked final : public Backward {
 public:
  Hooked(Backward& pass, int output, Tensor gradient) : pass_(pass), output_(output), gradient_(std::move(gradient)) {}

 private:
  const Tensor& upstream(int output) const override { return output == output_ ? gradient_ : pass_.upstream(output); }
  const Tensor& saved(int index) const override { return pass_.saved(index); }
  bool needs(int input) const override { return pass_.needs(input); }
  const Dims& shape(int input) const override { return pass_.shape(input); }
  DType dtype(int input) const override { return pass_.dtype(input); }
  void give(int input, const Tensor& gradient) override { pass_.give(input, gradient); }
  GradientSink sink(int input, const Dims& strides, DType dtype) override { return pass_.sink(input, strides, dtype); }
  Tensor accumulator(int input) override { return pass_.accumulator(input); }

  Backward& pass_;
  int output_;
  Tensor gradient_;
};

/// `hook(gradient)` returns the gradient to go on with. Of several, the latest runs first.
void add_hook(const Tensor& x, nb::callable hook) {
  require(x.requires_grad() && x.node()->backward != nullptr,
          "register_hook takes the result of an op, before backward. For a leaf, read its `grad` afterwards");
  BackwardFunction& backward = x.node()->backward;
  backward = [inner = backward, function = hold(std::move(hook)), output = x.output_index()](Backward& b) {
    Tensor gradient = b.upstream(output);
    if (gradient.defined()) {
      const nb::gil_scoped_acquire locked;
      gradient = nb::cast<Tensor>((*function)(gradient)).detach();
    }
    Hooked hooked(b, output, gradient);
    inner(hooked);
  };
}

/// `work` runs now, and again when backward needs what it computed. `input` must not change in between.
void run_recomputed(nb::callable work, const Tensor& input) {
  const auto run = [function = hold(std::move(work))](const Tensor& same) {
    const nb::gil_scoped_acquire locked;
    (*function)();
    return same;
  };
  recompute(run, input);
}

}  // namespace

void bind_autograd(nb::module_& m) {
  m.def("backward", run_backward, "output"_a, "upstream"_a.none(), "retain_graph"_a, kInterruptible);
  m.def("grad", gradients, "output"_a, "inputs"_a, "upstream"_a.none(), "retain_graph"_a, kInterruptible);
  m.def("is_grad_enabled", grad_enabled);
  m.def("set_grad_enabled", [](bool enabled) { grad_switch() = enabled; });
  m.def("op_name", [](const Tensor& x) { return std::string(x.requires_grad() ? x.node()->op : ""); });
  m.def("record_function", record_function);
  m.def("add_hook", add_hook);
  m.def("recompute", run_recomputed);
  m.def("is_recomputing", is_recomputing);
}

}  // namespace kinema::python
