// Trained models. python/kinema/models.py lets one call in at a time.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/shared_ptr.h>

#include "python/bindings/callbacks.h"
#include "trainers/registry.h"
#include "trainers/vpp/policy.h"

namespace kinema::python {

namespace fs = std::filesystem;
using trainers::Model;
using trainers::Overrides;

namespace {

Named random_batch(const Model& model, int64_t size, const Clock& clock) {
  require(size > 0, "random_batch: the size must be positive, got ", size);
  const Drawing drawing(clock, model.device());
  return named(model.recipe().random_batch(size));
}

Named forward(const Model& model, const Named& tensors, const Clock& clock) {
  const Drawing drawing(clock, model.device());
  StateDict batch = state_of(tensors);
  const auto is_elsewhere = [&](const StateDict::Entry& entry) { return entry.second.device() != model.device(); };
  if (batch.contains("cache_key") || std::any_of(batch.begin(), batch.end(), is_elsewhere))
    batch = model.recipe().to_device(batch);
  return named(model.recipe().forward(batch));
}

/// One of its functions as an op: recorded, and in the caller's precision and mode.
Named differentiate(const Model& model, const std::string& function, const Named& inputs, const Clock& clock) {
  const Drawing drawing(clock, model.device());
  return named(model.recipe().functions.at(function).run(state_of(inputs)));
}

}  // namespace

void bind_models(nb::module_& m) {
  nb::class_<Model>(m, "Model")
      .def_static(
          "load",
          [](const std::string& name, const fs::path& source, const Overrides& overrides) {
            return trainers::load(name, source, overrides);
          },
          kInterruptible)
      .def("device", [](const Model& model) { return to_string(model.device()); })
      .def("weights", [](const Model& model) { return model.recipe().model(); })
      .def("set_training", &Model::set_training)
      .def(
          "dataset",
          [](const Model& model, const std::string& split) { return model.recipe().dataset(split_named(split)); },
          kUnlocked)
      .def("random_batch", random_batch, kUnlocked)
      .def("forward", forward, kInterruptible)
      .def("differentiate", differentiate, kInterruptible)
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
