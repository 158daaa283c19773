#include "trainers/core/adaptation.h"

#include <fnmatch.h>

#include <set>
#include <sstream>

#include "engine/nn/lora.h"

namespace kinema::trainers {
namespace {

using Names = std::set<std::string>;

/// The names in a list of pairs that a glob matches, whole or up to a dot: "encoder" means "encoder.*" too.
template <class Named>
Names matching(const Named& all, const std::vector<std::string>& globs, const std::string& key, const char* kind) {
  Names chosen;
  for (const std::string& glob : globs) {
    bool found = false;
    for (const auto& [name, value] : all) {
      if (fnmatch(glob.c_str(), name.c_str(), 0) != 0 && fnmatch((glob + ".*").c_str(), name.c_str(), 0) != 0) continue;
      chosen.insert(name);
      found = true;
    }
    require(found, key, ": '", glob, "' matches no ", kind, ". `describe` lists the weights");
  }
  return chosen;
}

int64_t count_numbers(const StateDict& tensors) {
  int64_t count = 0;
  for (const auto& [name, tensor] : tensors) count += tensor.numel();
  return count;
}

}  // namespace

bool starts_pretrained(const Settings& settings) {
  return settings.has("model.pretrained") && settings.value("model.pretrained") != io::Object("");
}

void adapt(const Task& task) {
  const AdaptConfig& config = task.loop.adapt;
  const nn::Weights& model = task.model();
  const Names frozen = matching(model.state_dict(), config.freeze, "adapt.freeze", "weight"),
              trained = matching(model.state_dict(), config.train, "adapt.train", "weight"),
              layers = matching(model.adapters(), config.lora, "adapt.lora", "linear layer");
  const bool trains_all = trained.empty() && layers.empty();
  model.freeze(
      [&](const std::string& name) { return frozen.contains(name) || !(trains_all || trained.contains(name)); });
  nn::add_lora(model, [&](const std::string& layer) { return layers.contains(layer); },
               {config.lora_rank, config.lora_alpha});
  require((frozen.empty() && trains_all) || !model.trained().empty(),
          "adapt.freeze and adapt.train leave no parameter to train");
}

void adapt_and_resume(const Task& task, const Checkpoint& checkpoint) {
  StateDict weights = checkpoint.part("model");
  const bool has_adapters = nn::has_lora(weights);
  if (has_adapters) adapt(task);
  for (const auto& [name, own] : task.model().state_dict()) {
    if (name.ends_with("lora_scale")) weights.set(name, own);  // adapt.lora_alpha may have been changed
  }
  task.model().load(weights, checkpoint.source.string());
  if (!has_adapters) adapt(task);
}

std::vector<std::string> adapt_and_init(const Task& task, const Checkpoint& checkpoint,
                                        const std::function<void()>& require_own_fit) {
  const StateDict &stored = checkpoint.part("model"), own = task.model().state_dict();
  const Names wanted_fresh = matching(own, task.loop.adapt.fresh, "adapt.fresh", "weight");
  StateDict weights = own, unused;
  std::vector<std::string> lines;
  Names fresh;
  bool misfits = false;
  for (const auto& [name, tensor] : own) {
    const Tensor found = stored.find(name);
    const bool fits = found.defined() && found.shape() == tensor.shape();
    if (fits && !wanted_fresh.contains(name)) {
      weights.set(name, found);
    } else if (found.defined() || !name.ends_with("num_batches_tracked")) {
      fresh.insert(name);
      lines.push_back(concat(name, " starts fresh",
                             fits               ? ""
                             : !found.defined() ? ": the checkpoint lacks it"
                                                : concat(": it is ", tensor.shape(), ", and was ", found.shape())));
      if (wanted_fresh.contains(name)) continue;
      misfits = true;
      if (found.defined()) unused.set(name, found);
    }
  }
  for (const auto& [name, tensor] : stored) {
    if (own.contains(name)) continue;
    unused.set(name, tensor);
    lines.push_back(name + " is left out: the model has no such weight");
  }

  if (misfits || !unused.empty()) {
    // Without settings there is no telling what was meant, so this names what does not fit.
    if (checkpoint.settings.empty()) {
      StateDict given = stored;
      for (const std::string& name : wanted_fresh) given.set(name, own.at(name));
      task.model().require_fit(given, checkpoint.source.string());
    }
    require_own_fit();
    require(2 * count_numbers(unused) <= count_numbers(stored), "most of ", checkpoint.source,
            " does not fit the network: ", unused.size(), " of its ", stored.size(), " tensors, such as ",
            unused.empty() ? "" : unused.begin()->first,
            ". Check the model's settings, or name what is to start anew in adapt.fresh");
  }
  task.model().load(weights, checkpoint.source.string());
  const std::vector<nn::Weight> before = task.model().all();
  adapt(task);
  for (size_t i = 0; i < before.size(); ++i) {
    require(!fresh.contains(before[i].name) || task.model().all()[i].role == before[i].role, before[i].name,
            " starts fresh, and would stay frozen. Add it to adapt.train, or take it out of adapt.freeze");
  }
  return lines;
}

void merge_adapters(Checkpoint& checkpoint) {
  StateDict& model = checkpoint.parts.at("model");
  if (!nn::has_lora(model)) return;
  if (checkpoint.parts.contains("ema")) {
    StateDict averaged = model;
    averaged.merge(checkpoint.averages());
    checkpoint.parts["ema"] = nn::merge_lora(averaged);
  }
  model = nn::merge_lora(model);
  checkpoint.parts["optimizer"] = {};
  std::erase_if(checkpoint.settings,
                [](const Assignment& a) { return a.key.starts_with("adapt.") || a.key == "optimizer.groups"; });
}

std::map<std::string, optim::Group> parameter_groups(const OptimizerConfig& config, const std::string& table,
                                                     const StateDict& parameters) {
  const std::string key = table + ".groups";
  std::map<std::string, optim::Group> groups;
  for (const std::string& entry : config.groups) {
    OptimizerConfig own;
    Settings settings;
    own.declare(settings, table);
    std::istringstream parts(entry);
    std::string glob;
    std::getline(parts, glob, ':');
    require(parts.peek() != EOF, key, ": expected GLOB:key=value, such as *.bias:weight_decay=0, got '", entry, "'");
    for (std::string part; std::getline(parts, part, ':');) {
      require(part.starts_with("lr=") || part.starts_with("weight_decay=") || part.starts_with("method="), key,
              ": a group can set lr, weight_decay or method, got '", part, "'");
      settings.apply({parse_override(concat(table, '.', part), concat("'", entry, "' in ", key))});
    }
    const bool has_lr = settings.is_set(table + ".lr");
    require(!has_lr || config.lr > 0, key, ": a group's lr needs ", table,
            ".lr above 0. To train only some weights, use adapt.train");
    for (const std::string& name : matching(parameters, {glob}, key, "parameter that learns")) {
      optim::Group& group = groups[name];
      if (has_lr) group.lr_scale = own.lr / config.lr;
      if (settings.is_set(table + ".weight_decay")) group.weight_decay = own.weight_decay;
      if (settings.is_set(table + ".method")) group.method = own.method;
    }
  }
  return groups;
}

}  // namespace kinema::trainers
