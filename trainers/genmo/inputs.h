#pragma once

#include "data/genmo/sets.h"
#include "trainers/genmo/options.h"

namespace kinema::genmo {

/// The batch of one that `estimate` takes, from arrays in the plain layout. A condition that is shorter than `frames`
/// is absent afterwards; 0 stands for the length of the longest.
StateDict inputs_of(const io::Object& conditions, int64_t frames, const Options& options);
/// Of the longest, or 0 if none has a length.
int64_t frames_in_conditions(const io::Object& conditions);

}  // namespace kinema::genmo
