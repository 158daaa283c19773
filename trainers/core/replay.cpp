#include "trainers/core/replay.h"

#include "engine/autograd/autograd.h"
#include "engine/core/random.h"
#include "engine/io/safetensors.h"
#include "trainers/core/job.h"
#include "trainers/core/output_names.h"
#include "trainers/core/stepper.h"

namespace kinema::trainers {

Program with_replay(Program program, void (*adapter)(const Invocation&)) {
  const auto run = [adapter](Recipe&, const Invocation& invocation) {
    require(!invocation.out.empty(), "this command needs --out FILE");
    adapter(invocation);
  };
  program.own_commands.push_back(
      {"replay", "CASE.toml", "Run a reference case", run, {{Alias::own, "--device", "machine.device"}}});
  return program;
}

Case::Case(const Invocation& invocation, const std::string& model)
    : settings(read_toml(invocation.source)), path_(invocation.source), out_(invocation.out) {
  require_file_name(out_, {".safetensors"});
  std::erase_if(settings, [](const Assignment& a) { return a.key.starts_with("tolerance."); });  // the checker's
  given_ = io::read_safetensors(std::filesystem::path(path_).replace_extension(".safetensors")).tensors;

  LoopConfig machine;
  Settings keys;
  keys.add("machine.device", machine.device, "");
  keys.add("machine.threads", machine.threads, "").at_least(0).below(4096);
  keys.apply(invocation.settings);
  device = open_device(machine);

  const std::string named = take("case.model").as_string();
  require(named == model, path_, " is a case of ", named, ", not of ", model);
  task = take("case.task").as_string();
  steps = take("case.steps", 1).as_int();
}

io::Object Case::take(const std::string& key, std::optional<io::Object> otherwise) {
  if (const Assignment* found = find_assignment(settings, key))
    otherwise = found->value.from(concat(key, " (", found->origin, ")"));
  require(otherwise.has_value(), path_, " lacks the key ", key);
  std::erase_if(settings, [&](const Assignment& a) { return a.key == key; });
  return *otherwise;
}

void Case::put(const std::string& name, const Tensor& value) {
  results_.set(name, value.detach().to(Device::cpu()).clone());
}

void Case::put_outputs(int64_t step, const StateDict& values, const std::string& prefix) {
  for (const auto& [name, value] : values) put_output(step, prefix + name, value);
}

StateDict Case::weights_without(std::string_view prefix) const {
  StateDict kept;
  for (const auto& [name, tensor] : group("weight")) {
    if (!name.starts_with(prefix)) kept.set(name, tensor);
  }
  return kept;
}

void Case::infer(const Recipe& recipe, const std::function<void()>& work, const StateDict& draws) {
  without_training(recipe, Precision::fp32, [&] {
    const RandomScope supplied({.clock = random_state().clock, .supplied = draws});
    work();
  });
}

void Case::train(Recipe& recipe, const Training& training) {
  recipe.loop.precision = LoopConfig::PrecisionChoice::fp32;
  Stepper stepper(recipe);
  stepper.load_averages(group("weight").under("ema."), "the case");
  const auto prefix_of = [&](const Stepper::Learner& learner) {
    return learner.network == "model" ? training.model_prefix : learner.network + ".";
  };
  for (int64_t step = 0; step < steps; ++step) {
    const StateDict results = stepper.differentiate(training.batch ? training.batch(step) : input(step),
                                                    training.draws ? training.draws(step) : draws(step));
    for (const Stepper::Learner& learner : stepper.learners()) {
      put_output(step, learner.prefix + "lr", full({}, learner.optimizer.options().lr));
      for (const auto& [name, parameter] : step == 0 ? learner.optimizer.parameters() : StateDict()) {
        if (const Tensor gradient = gradient_of(parameter); gradient.defined())
          put(concat("grad/", prefix_of(learner), name), gradient);
      }
    }
    for (const auto& [name, value] : stepper.update(results)) put_output(step, name, value);
    training.after_step(step);
  }
  for (const Stepper::Learner& learner : stepper.learners()) {
    for (const auto& [name, value] : recipe.networks.at(learner.network).state_dict())
      put(concat("final/", prefix_of(learner), name), value);
  }
  for (const auto& [name, value] : stepper.averages()) put("final/ema." + name, value);
}

void Case::run(const std::map<std::string, std::function<void()>>& tasks) const {
  std::string names;
  for (const auto& [name, work] : tasks) names += concat(names.empty() ? "" : ", ", name);
  require(tasks.contains(task), path_, ": unknown task '", task, "': expected one of ", names);
  tasks.at(task)();
  io::write_safetensors(out_, results_, {{"device", device.kind == Device::Kind::cuda ? "cuda" : "cpu"}});
}

}  // namespace kinema::trainers
