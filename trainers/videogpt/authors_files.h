// The checkpoints of the authors' two code bases: VideoGPT-Paper's dictionaries, and the sibling's Lightning files.
#pragma once

#include "trainers/core/format.h"

namespace kinema::trainers {

class PriorRecipe;
class VqvaeRecipe;

Format vqvae_format(const VqvaeRecipe& recipe);
/// Their prior finds its VQ-VAE by a path, so an export has a second file beside it.
Format prior_format(const PriorRecipe& recipe);

/// Our settings for the sibling's fields, which are named `table.field`. Those that it fixes in its code are added.
Assignments from_sibling_vqvae(const Assignments& fields, const std::string& table);
Assignments from_sibling_prior(const Assignments& fields);

}  // namespace kinema::trainers
