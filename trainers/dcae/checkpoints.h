// FAR's weights and checkpoints: a state dict, a diffusers folder, or accelerate's folder checkpoint-N.
#pragma once

#include "trainers/core/checkpoint.h"

namespace kinema::trainers {

class DcaeRecipe;

/// The weights file of a checkpoint or a diffusers folder, or that of a run's latest checkpoint. Empty if there is
/// none.
std::filesystem::path far_weights_in(const std::filesystem::path& folder);

/// The autoencoder's weights, with the rest of their checkpoint or their model file if that lies beside them.
Checkpoint read_far_checkpoint(const std::filesystem::path& file);

/// To NAME.pth, the recipe's weights, with the model file NAME.json. To a folder, `checkpoint` as checkpoint-N in it.
void write_far_checkpoint(const DcaeRecipe& recipe, const Checkpoint& checkpoint, const std::filesystem::path& out);

}  // namespace kinema::trainers
