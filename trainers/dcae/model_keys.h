// The table `model`, whose keys are those of the authors' JSON files.
#pragma once

#include "models/dcae/config.h"
#include "trainers/core/settings.h"

namespace kinema::trainers {

void declare_dcae(Settings& settings, dcae::Config& config, const std::string& table = "model");

/// Gives each key that was not set the value that `weights` imply or, without any, the default for that many levels.
/// Says so where that is a guess.
void settle_dcae(Settings& settings, const StateDict& weights);

/// The network that has these weights. Its activations, and usually its head size, are those of the published ones.
dcae::Config config_of(const StateDict& weights);

Assignments read_model_file(const std::filesystem::path& file);
std::string to_model_file(dcae::Config config);

}  // namespace kinema::trainers
