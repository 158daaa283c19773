// Autograd, precision, the optimiser and files of weights.
#include <nanobind/stl/filesystem.h>

#include "engine/autograd/autograd.h"
#include "engine/io/safetensors.h"
#include "engine/io/weights.h"
#include "engine/optim/adamw.h"
#include "python/bindings/bindings.h"

namespace kinema::python {
namespace {

/// One of the engine's scopes, held open until `close`.
template <class Scope>
struct Open {
  template <class... Arguments>
  explicit Open(Arguments... arguments) : scope(std::in_place, arguments...) {}
  void close() { scope.reset(); }

  std::optional<Scope> scope;
};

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

void bind_autograd(nb::module_& m) {
  m.def("backward", run_backward, "output"_a, "upstream"_a.none(), "retain_graph"_a, kInterruptible);
  m.def("grad", gradients, "output"_a, "inputs"_a, "upstream"_a.none(), "retain_graph"_a, kInterruptible);
  m.def("gradient_of", [](const Tensor& leaf) { return maybe(gradient_of(leaf)); });
  m.def("clear_gradient", clear_gradient);
  m.def("is_grad_enabled", grad_enabled);

  nb::class_<Open<NoGrad>>(m, "NoGrad").def(nb::init<>()).def("close", &Open<NoGrad>::close);
  using OpenPrecision = Open<PrecisionScope>;
  nb::class_<OpenPrecision>(m, "PrecisionScope")
      .def("__init__",
           [](OpenPrecision* self, const std::string& name) { new (self) OpenPrecision(parse_precision(name)); })
      .def("close", &OpenPrecision::close);
}

void bind_optimizer(nb::module_& m) {
  using optim::AdamW;
  const auto construct = [](AdamW* self, const Named& parameters, double beta1, double beta2, double epsilon,
                            double weight_decay, double max_norm) {
    new (self) AdamW(state_of(parameters), {0, beta1, beta2, epsilon, weight_decay, max_norm});
  };
  const auto step = [](AdamW& self, double lr) {
    self.set_lr(lr);
    return self.step();
  };
  nb::class_<AdamW>(m, "AdamW")
      .def("__init__", construct, kUnlocked)
      .def("step", step, kUnlocked)
      .def("state_dict", [](const AdamW& self) { return named(self.state_dict()); })
      .def(
          "load", [](const AdamW& self, const Named& state) { self.load(state_of(state), "load_state_dict"); },
          kUnlocked);
}

}  // namespace

void bind_training(nb::module_& m) {
  bind_autograd(m);
  bind_optimizer(m);
  m.def(
      "read_weights", [](const std::filesystem::path& path) { return named(io::read_weights(path)); }, kUnlocked);
  m.def(
      "write_safetensors",
      [](const std::filesystem::path& path, const Named& tensors) { io::write_safetensors(path, state_of(tensors)); },
      kUnlocked);
}

}  // namespace kinema::python
