// The checkpoints and the command line of the authors' Lightning trainer.
#pragma once

#include "trainers/core/format.h"

namespace kinema::trainers {

class GenmoRecipe;

Format genmo_format(const GenmoRecipe& recipe);

/// From the overrides of the authors' scripts/train.py to our words. Other command lines stay as they are.
std::vector<std::string> translate_genmo_overrides(std::vector<std::string> words);

}  // namespace kinema::trainers
