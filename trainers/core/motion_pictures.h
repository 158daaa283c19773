#pragma once

#include "data/motion/skeleton_video.h"
#include "trainers/core/artefacts.h"

namespace kinema::trainers {

/// A video of the scenes side by side, `size` pixels each and at most `most_frames` long, and a sheet with a row for
/// each. Their motions must outlive the result.
Artefacts motion_pictures(const std::vector<data::SkeletonScene>& scenes, double fps, int64_t size,
                          int64_t most_frames);

}  // namespace kinema::trainers
