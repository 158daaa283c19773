// Recipes written in Python, on the trainers' loop. python/kinema/_recipe.py has their other half.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/shared_ptr.h>

#include <deque>
#include <variant>

#include "engine/core/layout.h"
#include "python/bindings/callbacks.h"
#include "python/bindings/objects.h"
#include "python/bindings/programs.h"
#include "trainers/core/model.h"

namespace kinema::python {
namespace {

namespace fs = std::filesystem;
using trainers::Metrics;

class PythonRecipe final : public trainers::Recipe {
 public:
  /// With the GIL. `bridge` is a kinema._recipe._Bridge.
  explicit PythonRecipe(nb::object bridge) : Recipe(nb::cast<std::string>(bridge.attr("name"))), bridge_(hold(bridge)) {
    for (const nb::handle entry : bridge.attr("declarations")())
      declare(nb::cast<std::string>(entry[0]), entry[1], nb::cast<std::string>(entry[2]));
  }

  void build(const trainers::Setup& setup) override {
    networks.emplace("model", nn::Weights({.device = setup.device, .seed = loop.seed}));
    const auto learners = in_python([&] {
      nb::dict values;
      for (const trainers::Assignment& each : settings.values()) values[each.key.c_str()] = to_python(each.value);
      return nb::cast<std::map<std::string, nn::Weights>>(call("build", values, nn::Weights(model())));
    });
    for (const auto& [network, weights] : learners) {
      networks.emplace(network, weights);
      other_optimizers.emplace(network, loop);
      if (setup.checkpoint != nullptr && setup.checkpoint->parts.contains(network) && !setup.synthetic)
        weights.load(setup.checkpoint->part(network), setup.checkpoint->source.string());
    }
  }

  std::shared_ptr<const data::Dataset> dataset(data::Split split) override {
    return in_python([&] { return nb::cast<std::shared_ptr<const data::Dataset>>(call("dataset", name_of(split))); });
  }

  StateDict random_batch(int64_t size) const override {
    return in_python([&] { return state_of(nb::cast<Named>(call("random_batch", size))); });
  }

  StateDict forward(const StateDict& batch) const override {
    return in_python([&] { return state_of(nb::cast<Named>(call("forward", named(batch)))); });
  }

  Metrics score(data::Split split) override {
    return in_python([&] { return nb::cast<Metrics>(call("score", name_of(split))); });
  }

  fs::path sample(const trainers::SampleRequest& request) override {
    fs::path written;
    trainers::without_training(*this, current_precision(), [&] {
      written = in_python([&] { return nb::cast<fs::path>(call("sample", request.out, request.events != nullptr)); });
    });
    return written;
  }

 private:
  using Value =
      std::variant<bool, int64_t, double, std::string, fs::path, Dims, std::vector<double>, std::vector<std::string>>;

  template <class... Arguments>
  nb::object call(const char* method, Arguments&&... arguments) const {
    return bridge_->attr(method)(std::forward<Arguments>(arguments)...);
  }

  /// A key that the loop already has only gets another default.
  void declare(const std::string& key, nb::handle first, const std::string& help) {
    const bool is_path = nb::hasattr(first, "__fspath__");
    if (settings.has(key)) return settings.apply({{key, from_python(is_path ? nb::str(first) : first), ""}});
    Value& variable = variables_.emplace_back();
    const auto is_a = [&]<class T>(T value) { return nb::try_cast(first, value, false) && (variable = value, true); };
    if (is_path) {
      const auto path = nb::cast<fs::path>(first);
      variable = path == "." ? fs::path() : path;  // Python's empty path
    } else if (is_a(false) || is_a(int64_t{}) || is_a(0.0) || is_a(std::string()) || is_a(std::vector<std::string>())) {
    } else if (Dims sizes; append_numbers(first, sizes) && !first.is_none()) {
      variable = sizes;
    } else {
      std::vector<double> numbers;
      require(nb::try_cast(first, numbers), key,
              ": a default is a bool, a number, text, a path, or a list of numbers or texts");
      variable = numbers;
    }
    std::visit([&](auto& value) { settings.add(key, value, help); }, variable);
  }

  Held bridge_;
  std::deque<Value> variables_;
};

void bind_weights(nb::module_& m) {
  using nn::Weights;
  const auto parameter = [](const Weights& weights, const std::string& name, const Tensor& value) {
    const bool is_filter =
        value.rank() > 2 && !value.is_contiguous() && has_strides(value, channels_last_strides(value.shape()));
    return weights.root().parameter(
        name, value.shape(), [&](const std::string&, const Dims&, Device) { return value.detach(); },
        is_filter ? nn::Scope::Layout::channels_last : nn::Scope::Layout::row_major);
  };
  const auto all = [](const Weights& weights) {
    Named tensors;
    for (const nn::Weight& weight : weights.all()) tensors.emplace_back(weight.name, weight.tensor);
    return tensors;
  };
  nb::class_<Weights>(m, "Weights")
      .def("device", [](const Weights& w) { return to_string(w.device()); })
      .def("training", &Weights::training)
      .def("all", all)
      .def("parameter", parameter)
      .def("frozen",
           [](const Weights& w, const std::string& name, const Tensor& value) { return w.root().frozen(name, value); })
      .def("buffer",
           [](const Weights& w, const std::string& name, const Tensor& value) { return w.root().buffer(name, value); })
      .def("staged", [](const Weights& w, const Tensor& buffer) { return w.root().staged(buffer); })
      .def("stage", [](const Weights& w, const Tensor& buffer, const Tensor& value) { w.root().stage(buffer, value); })
      .def(
          "commit", [](const Weights& w) { w.commit(); }, kUnlocked);
}

}  // namespace

void bind_recipe(nb::module_& m) {
  bind_weights(m);
  m.def("run_recipe",
        [](nb::callable make_bridge, const std::string& summary, const Words& script, const Words& words) {
          const auto make = [held = hold(make_bridge)]() -> std::unique_ptr<trainers::Recipe> {
            return in_python([&] { return std::make_unique<PythonRecipe>((*held)()); });
          };
          return run({.summary = summary, .make_recipe = make}, script, words);
        });
  m.def("load_recipe", [](nb::object bridge, const fs::path& source, const trainers::Overrides& overrides) {
    auto recipe = std::make_unique<PythonRecipe>(std::move(bridge));
    const nb::gil_scoped_release released;
    const trainers::Model loaded(std::move(recipe), source, overrides);
  });
}

}  // namespace kinema::python
