#pragma once

#include "trainers/core/replay.h"

namespace kinema::trainers {

void replay_far(const Invocation& invocation);

}  // namespace kinema::trainers
