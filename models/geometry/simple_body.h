#pragma once

#include "engine/core/state_dict.h"

namespace kinema::geometry {

/// A skinned body that needs no licence, made from the generic skeleton and with its betas: a vertex at each joint, two
/// beside each bone, and a few for the face and the hands. It has the arrays of `BodyArrays`, and the matrices
/// smplx2smpl (the identity), coco17_regressor and joint_regressor, and the list verts437.
StateDict simple_body();

}  // namespace kinema::geometry
