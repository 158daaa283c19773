// The state of torch.optim's Adam and of its schedulers. Parameters are numbered there, so `names` gives ours in order.
#pragma once

#include "trainers/core/recipe.h"

namespace kinema::trainers {

/// All but the buffers. Their optimisers are given the frozen ones too.
std::vector<std::string> parameter_names(const nn::Weights& weights);
/// The same for a file's tensors, where only the names tell batch norm's buffers.
std::vector<std::string> parameter_names(const StateDict& weights);

/// From the `state_dict()` of an Adam or AdamW with one group: gives the checkpoint the part `table`, which is
/// "optimizer" or "NETWORK_optimizer", and that table's settings. Parameters without a state are left out.
void read_adam(Checkpoint& checkpoint, const std::string& table, const io::Object& optimizer,
               const std::vector<std::string>& names);

/// The inverse, at a step whose learning rate is `lr_factor` times the configured one. Parameters that had another
/// optimiser get no state.
io::Object adam_state_dict(const StateDict& state, const std::vector<std::string>& names, const OptimizerConfig& config,
                           double lr_factor);

/// What every LRScheduler keeps, after `ticks` calls of its `step`.
io::Object scheduler_state_dict(double lr, double lr_factor, int64_t ticks);

}  // namespace kinema::trainers
