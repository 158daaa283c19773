#include "trainers/core/model.h"

#include "trainers/core/job.h"
#include "trainers/core/log.h"
#include "trainers/core/restored.h"

namespace kinema::trainers {
namespace {

Assignments assignments_of(const Overrides& overrides) {
  Assignments assignments;
  for (const std::string& text : overrides) assignments.push_back(parse_override(text, "given by the caller"));
  return assignments;
}

/// Undoes `changes` at the end of a call. Only settings that `build` has not read can change for one.
class SettingsGuard {
 public:
  SettingsGuard(Settings& settings, const Assignments& changes) : settings_(settings) {
    for (const Assignment& change : changes) {
      require(change.key == "train.seed" || change.key.starts_with("sample.") || change.key.starts_with("sampling."),
              change.key, " cannot change for one call. Give it when the model is loaded");
    }
    for (const Assignment& present : settings.values()) {
      if (find_assignment(changes, present.key) != nullptr) before_.push_back(present);
    }
  }
  ~SettingsGuard() { settings_.apply(before_); }

 private:
  Settings& settings_;
  Assignments before_;
};

Tensor converted(const std::string& function, const Function::Input& input, const Tensor& value, Device device) {
  if (input.kind == Function::Input::host) return value.detach().to(Device::cpu());
  const bool wants_floats = input.kind == Function::Input::floats;
  require(wants_floats ? is_floating(value.dtype()) : value.dtype() == DType::i64 || value.dtype() == DType::i32,
          function, ": ", input.name, " takes ", wants_floats ? "floating-point values" : "int64 or int32", ", got ",
          value);
  return value.detach().to(device).to(wants_floats ? DType::f32 : DType::i64);
}

StateDict checked_inputs(const std::string& name, const Function& function, const StateDict& given, Device device) {
  std::string names;
  for (const Function::Input& input : function.inputs) {
    require(input.optional || given.contains(input.name), name, " needs the input '", input.name, "'");
    names += concat(names.empty() ? "" : ", ", input.name);
  }
  StateDict inputs;
  for (const auto& [key, value] : given) {
    const auto input = std::ranges::find(function.inputs, key, &Function::Input::name);
    const bool is_listed = input != function.inputs.end();
    require(is_listed || function.takes_others, name, " has no input '", key, "'. It takes: ", names);
    require(value.defined(), name, ": ", key, " is undefined");
    inputs.set(key, converted(name, is_listed ? *input : Function::Input{key, Function::Input::host}, value, device));
  }
  return inputs;
}

struct Evaluating {
  explicit Evaluating(const nn::Weights& weights) : scope(weights.evaluating()) {}
  Scoped<bool> scope;
};

}  // namespace

struct Model::State {
  std::unique_ptr<Recipe> recipe;
  std::optional<io::ScratchFolder> scratch;  ///< for a model from a configuration
  std::optional<Restored> restored;
  std::optional<Evaluating> evaluating;
};

Model::Model(std::unique_ptr<Recipe> recipe, const std::filesystem::path& source, const Overrides& overrides)
    : state_(std::make_unique<State>()) {
  Recipe& own = *(state_->recipe = std::move(recipe));
  if (source.extension() == ".toml") {
    own.settings.apply(read_toml(source));
    own.loop.precision = LoopConfig::PrecisionChoice::fp32;
    own.settings.apply(assignments_of(overrides));
    own.build({.device = open_device(own.loop), .folder = state_->scratch.emplace().path()});
    note(concat("built ", own.name, " from ", source, ", with the weights that a run would start from"));
  } else {
    state_->restored.emplace(own, Invocation{.source = source, .settings = assignments_of(overrides)},
                             Restored::kSampling);
  }
  set_training(false);
}

Model::Model(Model&&) noexcept = default;
Model& Model::operator=(Model&&) noexcept = default;
Model::~Model() = default;

Recipe& Model::recipe() const { return *state_->recipe; }

Precision Model::precision() const { return recipe().loop.precision_on(device()); }

void Model::set_training(bool training) {
  state_->evaluating.reset();
  if (!training) state_->evaluating.emplace(recipe().model());
}

StateDict Model::operator()(const std::string& function, const StateDict& inputs, const Overrides& overrides) const {
  Recipe& own = recipe();
  std::string names;
  for (const auto& [known, declared] : own.functions) names += concat(names.empty() ? "" : ", ", known);
  require(own.functions.contains(function), own.name, " has no function '", function, "'. It has: ", names);
  const Function& called = own.functions.at(function);

  const Assignments changes = assignments_of(overrides);
  const SettingsGuard restore(own.settings, changes);
  own.settings.apply(changes);
  StateDict outputs;
  without_training(own, precision(), [&] { outputs = called.run(checked_inputs(function, called, inputs, device())); });
  return outputs;
}

}  // namespace kinema::trainers
