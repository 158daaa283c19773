// Precision, the step compiler and the optimiser.
#include "engine/compiler/compiler.h"
#include "engine/compiler/trace.h"
#include "engine/optim/optimizer.h"
#include "python/bindings/bindings.h"

namespace kinema::python {
namespace {

/// Held open until `close`.
struct OpenPrecision {
  explicit OpenPrecision(const std::string& name) : scope(std::in_place, parse_precision(name)) {}
  void close() { scope.reset(); }

  std::optional<PrecisionScope> scope;
};

void bind_compiler(nb::module_& m) {
  const auto construct = [](Compiler* self, const std::string& device, int64_t memory_budget, nb::callable show_plan) {
    const auto show = [function = hold(std::move(show_plan))](const std::string& plan) {
      const nb::gil_scoped_acquire locked;
      (*function)(plan);
    };
    new (self) Compiler(device_named(device), {.memory_budget = memory_budget, .show_plan = show});
  };
  const auto run = [](Compiler& self, nb::callable work) {
    const Held result = hold(nb::none());
    {
      const nb::gil_scoped_release released;
      self([&] {
        const nb::gil_scoped_acquire locked;
        *result = work();
      });
    }
    return *result;
  };
  nb::class_<Compiler>(m, "Compiler").def("__init__", construct).def("run", run);
}

void bind_optimizer(nb::module_& m) {
  using optim::Method, optim::Optimizer;
  nb::enum_<Method>(m, "Method").value("adamw", Method::adamw).value("sgd", Method::sgd).value("muon", Method::muon);
  const auto construct = [](Optimizer* self, const Named& parameters, Method method, double beta1, double beta2,
                            double epsilon, double momentum, bool nesterov, double weight_decay, double max_norm) {
    new (self) Optimizer(state_of(parameters), {.lr = 0,
                                                .beta1 = beta1,
                                                .beta2 = beta2,
                                                .epsilon = epsilon,
                                                .weight_decay = weight_decay,
                                                .max_norm = max_norm,
                                                .method = method,
                                                .momentum = momentum,
                                                .nesterov = nesterov});
  };
  const auto set_lr = [](Optimizer& self, double lr) {
    if (lr == self.options().lr) return;
    const compiler::Untraced now;  // or each rate would need a plan of its own
    self.set_lr(lr);
  };
  nb::class_<Optimizer>(m, "Optimizer")
      .def("__init__", construct, kUnlocked)
      .def("set_lr", set_lr, kUnlocked)
      .def(
          "gradient_norm", [](Optimizer& self) { return self.gradient_norm(); }, kUnlocked)
      .def(
          "update", [](Optimizer& self, const Tensor& norm, const Tensor& apply) { self.update(norm, apply); },
          kUnlocked)
      .def("state_dict", [](const Optimizer& self) { return named(self.state_dict()); })
      .def(
          "load", [](const Optimizer& self, const Named& state) { self.load(state_of(state), "load_state_dict"); },
          kUnlocked);
}

}  // namespace

void bind_training(nb::module_& m) {
  nb::class_<OpenPrecision>(m, "PrecisionScope")
      .def(nb::init<const std::string&>())
      .def("close", &OpenPrecision::close);
  m.def("current_precision", [] { return std::string(to_string(current_precision())); });
  bind_compiler(m);
  bind_optimizer(m);
}

}  // namespace kinema::python
