#pragma once

#include "trainers/core/replay.h"

namespace kinema::trainers {

/// Runs a reference case of either stage, of I3D or of the Frechet distance.
void replay_videogpt(const Invocation& invocation);

}  // namespace kinema::trainers
