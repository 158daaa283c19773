// Adapting a model by settings alone: the table [adapt], optimizer.groups, and what --init may leave fresh.
#pragma once

#include "trainers/core/task.h"

namespace kinema::trainers {

/// Freezes parts of the finished "model", and gives it adapters. A glob that matches nothing is an error.
void adapt(const Task& task);

/// The same for a run that goes on from `checkpoint`, whose weights it loads.
void adapt_and_resume(const Task& task, const Checkpoint& checkpoint);

/// The same for --init. Weights that the checkpoint lacks, or has in other shapes, stay fresh if adapt.fresh names them
/// or the settings differ on purpose. `require_own_fit` tells: it throws unless the checkpoint fits its own settings.
/// Returns what the user should be told.
std::vector<std::string> adapt_and_init(const Task& task, const Checkpoint& checkpoint,
                                        const std::function<void()>& require_own_fit);

/// Makes it a checkpoint of the plain model, which cannot go on with training. Without adapters, nothing changes.
void merge_adapters(Checkpoint& checkpoint);

/// From `config.groups`, where later entries override earlier ones. `table` is for messages.
std::map<std::string, optim::Group> parameter_groups(const OptimizerConfig& config, const std::string& table,
                                                     const StateDict& parameters);

/// Whether the recipe has the setting `model.pretrained`, and it names a file.
bool starts_pretrained(const Settings& settings);

}  // namespace kinema::trainers
