// FAR's weights and checkpoints: a state dict, a diffusers folder, or accelerate's folder checkpoint-N.
#pragma once

#include "trainers/core/format.h"

namespace kinema::trainers {

class DcaeRecipe;

/// The weights file of a checkpoint or a diffusers folder, or that of a run's latest checkpoint. Empty if there is
/// none.
std::filesystem::path far_weights_in(const std::filesystem::path& folder);

/// It reads the autoencoder's weights, with the rest of their checkpoint or their model file if that lies beside them.
/// It writes NAME.pth with the model file NAME.json, or checkpoint-N in a folder.
Format far_format(const DcaeRecipe& recipe);

}  // namespace kinema::trainers
