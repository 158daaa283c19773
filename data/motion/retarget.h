#pragma once

#include "data/motion/bvh.h"
#include "data/motion/capture.h"

namespace kinema::data {

/// Moves a human's motion onto `body`. The head, wrists and ankles are found by their names, and the other joints by
/// where they hang. Rotations are taken from the rest pose of stance.h. The limbs point exactly as the file's do, and
/// the fingers are straight.
///
/// The generic body takes the file's proportions, and any other its mean shape. `metres_per_unit` of 0 gives the file's
/// legs the length of that mean shape's.
Capture retarget(const Bvh& bvh, const geometry::BodyModel& body, double metres_per_unit = 0);

}  // namespace kinema::data
