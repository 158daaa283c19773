#pragma once

#include "trainers/core/program.h"

namespace kinema::trainers {

/// Each video of data.path to a file of latents, and back. The recipe is DC-AE's.
void encode_videos(Recipe& recipe, const Invocation& invocation);
void decode_latents(Recipe& recipe, const Invocation& invocation);

}  // namespace kinema::trainers
