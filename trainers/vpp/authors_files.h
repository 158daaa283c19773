// The authors' checkpoints, and their Hydra configuration.
#pragma once

#include "trainers/core/format.h"

namespace kinema::trainers {

class VppRecipe;

/// What their script would do with such a file as VPP_Calvinabc_train.yaml.
Assignments read_vpp_yaml(const std::filesystem::path& file);

/// It holds weights alone, so it is at step 0. The text encoders stay in the file, which the settings name.
Checkpoint read_vpp_checkpoint(const std::filesystem::path& file);

Format vpp_format(const VppRecipe& recipe);

}  // namespace kinema::trainers
