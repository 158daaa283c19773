// The checkpoints and the command line of the authors' Lightning trainer.
#pragma once

#include "trainers/core/format.h"

namespace kinema::trainers {

class GenmoRecipe;

Format genmo_format(const GenmoRecipe& recipe);

/// What the authors' legacy branch does otherwise than our defaults, as overrides.
extern const std::vector<std::string> kLegacyConventions;

/// From the overrides of the authors' scripts/train.py to our words. Other command lines stay as they are.
std::vector<std::string> translate_genmo_overrides(std::vector<std::string> words);

}  // namespace kinema::trainers
