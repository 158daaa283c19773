// A model as one .safetensors file. Its tensors are the bare state dict, and its metadata all else that using it takes.
#pragma once

#include "trainers/core/recipe.h"

namespace kinema::trainers {

/// The weights that the recipe has now, its settings apart from those of training, and its split.
void write_weights_file(const std::filesystem::path& file, const Recipe& recipe);

/// A file from elsewhere has no recipe and no settings.
Checkpoint read_weights_file(const std::filesystem::path& file);

}  // namespace kinema::trainers
