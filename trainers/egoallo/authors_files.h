// The authors' run folder: model_config.yaml and run_config.yaml, and Accelerate's files in checkpoints_STEP/.
#pragma once

#include "trainers/core/format.h"

namespace kinema::trainers {

class EgoAlloRecipe;

Format egoallo_format(const EgoAlloRecipe& recipe);

}  // namespace kinema::trainers
