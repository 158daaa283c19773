// Trained models. python/kinema/models.py lets one call in at a time.
#include <nanobind/stl/filesystem.h>

#include "python/bindings/bindings.h"
#include "trainers/registry.h"
#include "trainers/vpp/policy.h"

namespace kinema::python {

namespace fs = std::filesystem;
using trainers::Model;
using trainers::Overrides;

void bind_models(nb::module_& m) {
  nb::class_<Model>(m, "Model")
      .def_static(
          "load",
          [](const std::string& name, const fs::path& source, const Overrides& overrides) {
            return trainers::load(name, source, overrides);
          },
          kInterruptible)
      .def("device", [](const Model& model) { return to_string(model.device()); })
      .def("state_dict", [](const Model& model) { return named(model.recipe().model().state_dict()); })
      .def(
          "call",
          [](const Model& model, const std::string& function, const Named& inputs, const Overrides& overrides) {
            return named(model(function, state_of(inputs), overrides));
          },
          kInterruptible);

  nb::class_<vpp::Policy>(m, "Policy")
      .def(nb::init<const fs::path&, const Overrides&>(), kInterruptible)
      .def("reset", &vpp::Policy::reset)
      .def("step", nb::overload_cast<const Tensor&, const Tensor&, const std::string&>(&vpp::Policy::step),
           kInterruptible);
  bind_rollout(m);
}

}  // namespace kinema::python
