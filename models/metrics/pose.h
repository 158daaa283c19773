// The errors by which estimates of human pose are compared. Points are [frames, count, 3] in metres; a data set's
// figure is the mean over all of its sequences' values.
#pragma once

#include <span>
#include <string>

#include "engine/core/tensor.h"
#include "models/geometry/pose.h"

namespace kinema {

/// The positions of a motion's joints, as f64.
Tensor positions_of(const geometry::Motion& motion);

/// Each frame's mean distance between corresponding points.
Tensor mpjpe(const Tensor& predicted, const Tensor& truth);
/// The mean of that over the frames.
double mpjpe(const geometry::Motion& predicted, const geometry::Motion& truth);

/// `points`, turned, moved and scaled to lie closest to `target`, as f64 on the CPU. Each `chunk` frames share one
/// similarity, which is fitted on the first `fitted` of them.
Tensor procrustes_aligned(const Tensor& points, const Tensor& target, int64_t chunk = 1, int64_t fitted = 1);

/// One joint's mean distance.
double position_error(const geometry::Motion& a, const geometry::Motion& b, int joint);
/// One joint's mean Frobenius norm of R_a R_b^T - I.
double orientation_error(const geometry::Motion& a, const geometry::Motion& b, int joint);

struct Foot {
  int joint;
  double height;  ///< below which it is on the ground
};

/// Whether any foot is ever on a floor at z = 0, with +Z up.
bool touches_floor(const geometry::Motion& motion, std::span<const Foot> feet);
/// The sum over frames of how far the feet slide, counted less the higher they are.
double foot_skate(const geometry::Motion& motion, std::span<const Foot> feet, double floor);

using PoseErrors = std::vector<std::pair<std::string, std::vector<double>>>;
/// Adds each figure's values to those in `all`, which is empty or has the same figures.
void pool(PoseErrors& all, const PoseErrors& more);

struct BodyTrack {
  Tensor joints;
  Tensor surface;  ///< in the camera's frame, the vertices; in the world, the points that may touch the ground
};

/// The indices at which a mask is set, on the CPU. Frames that are not valid are removed before any error is taken.
Tensor places_of_true(const Tensor& mask);

/// With each body's `pelvis` joints at the origin: mpjpe, pa_mpjpe and pve in mm, and accel in m/s^2.
PoseErrors camera_errors(const BodyTrack& predicted, const BodyTrack& truth, const Dims& pelvis, double fps);

/// wa2_mpjpe (W-MPJPE) and waa_mpjpe (WA-MPJPE) in mm, rte in percent, jitter in 10 m/s^3 at 30 frames a second, and
/// fs (foot sliding) in mm. None depends on where either world has its origin and axes.
PoseErrors world_errors(const BodyTrack& predicted, const BodyTrack& truth);

}  // namespace kinema
