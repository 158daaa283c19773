// The option files of FAR's train.py and test.py, and the transformer's checkpoints.
#pragma once

#include "trainers/core/recipe.h"

namespace kinema::trainers {

/// It reads a state dict, checkpoint-N, or an option file with the weights that it names. It writes the first two.
Format transformer_format(const Recipe& recipe);
Assignments read_transformer_options(const std::filesystem::path& path);

}  // namespace kinema::trainers
