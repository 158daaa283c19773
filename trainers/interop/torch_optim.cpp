#include "trainers/interop/torch_optim.h"

namespace kinema::trainers {

using io::Object;

std::vector<std::string> parameter_names(const nn::Weights& weights) {
  std::vector<std::string> names;
  for (const nn::Weight& weight : weights.all()) {
    if (weight.role != nn::Role::buffer) names.push_back(weight.name);
  }
  return names;
}

std::vector<std::string> parameter_names(const StateDict& weights) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : weights) {
    if (name.find(".running_") == std::string::npos && !name.ends_with(".num_batches_tracked")) names.push_back(name);
  }
  return names;
}

void read_adam(Checkpoint& checkpoint, const std::string& table, const Object& optimizer,
               const std::vector<std::string>& names) {
  const Object group = optimizer["param_groups"][0], states = optimizer["state"];
  const std::vector<Object> ids = group["params"].elements();
  require(ids.size() == names.size(), group.where(), " has ", ids.size(), " parameters, expected ", names.size());
  const auto set = [&](const char* key, const std::optional<Object>& value) {
    if (value) checkpoint.settings.push_back({concat(table, '.', key), *value, checkpoint.source});
  };
  set("lr", group.contains("initial_lr") ? group["initial_lr"] : group.find("lr"));
  for (const char* key : {"betas", "eps", "weight_decay"}) set(key, group.find(key));

  StateDict& own = checkpoint.parts[table] = {};
  for (size_t i = 0; i < names.size(); ++i) {
    const auto state = states.find(ids[i]);
    if (!state) continue;
    own.set(names[i] + ".step", full({}, (*state)["step"].as_double(), DType::i64));
    for (const char* moment : {"exp_avg", "exp_avg_sq"})
      own.set(concat(names[i], ".", moment), (*state)[moment].as_tensor());
  }
}

Object adam_state_dict(const StateDict& state, const std::vector<std::string>& names, const OptimizerConfig& config,
                       double lr_factor) {
  Object states = Object::dict(), ids = Object::list();
  for (const std::string& name : names) {
    if (state.contains(name + ".exp_avg")) {
      states.set(ids.size(), Object::dict({{"step", state.at(name + ".step").to(DType::f32)},
                                           {"exp_avg", state.at(name + ".exp_avg")},
                                           {"exp_avg_sq", state.at(name + ".exp_avg_sq")}}));
    }
    ids.append(ids.size());
  }
  const Object group = Object::dict({{"lr", config.lr * lr_factor},
                                     {"initial_lr", config.lr},
                                     {"betas", Object::tuple({config.betas[0], config.betas[1]})},
                                     {"eps", config.eps},
                                     {"weight_decay", config.weight_decay},
                                     {"maximize", false},
                                     {"amsgrad", false},
                                     {"params", ids}});
  return Object::dict({{"state", states}, {"param_groups", Object::list({group})}});
}

Object scheduler_state_dict(double lr, double lr_factor, int64_t ticks) {
  return Object::dict({{"base_lrs", Object::list({lr})},
                       {"last_epoch", ticks},
                       {"_step_count", ticks + 1},
                       {"_last_lr", Object::list({lr * lr_factor})}});
}

}  // namespace kinema::trainers
