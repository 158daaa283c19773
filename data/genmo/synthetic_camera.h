// A made-up camera that films motion capture.
#pragma once

#include "data/genmo/draws.h"
#include "models/geometry/body_params.h"

namespace kinema::genmo {

using namespace geometry;

/// The focal length of a made-up camera, in the authors' main and legacy branches.
enum class FocalRule { fov, fullframe };

/// `moving` is the authors' "v11", which stands still in two clips of five.
enum class CameraKind { moving, still };

inline constexpr double kSyntheticImageSize = 1000;
Tensor synthetic_intrinsics(FocalRule rule);

/// For each frame, from the world to a camera that keeps `joints` [frames, count, 3] in front of it, and the first of
/// them in view.
std::vector<Pose> synthetic_camera(const Tensor& joints, CameraKind kind, FocalRule rule, DrawStream& draws);

}  // namespace kinema::genmo
