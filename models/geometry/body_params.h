// A body's motion as SMPL-X's parameters, and its relation to a camera. The world's +Y is up, unless gravity is given.
// A camera's x is right, y down and z forward.
#pragma once

#include "engine/core/state_dict.h"
#include "models/geometry/body_model.h"

namespace kinema::geometry {

inline constexpr int64_t kSmplxBetas = 10, kCocoKeypoints = 17;

/// Rotations are axis-angle. Each has the frames, or the batch and the frames, before its own axis.
struct BodyParams {
  Tensor global_orient, body_pose, betas, transl;

  /// From the entries of those names.
  static BodyParams of(const StateDict& named);
  StateDict named() const;

  int64_t frames() const { return transl.size(-2); }
  /// [..., joints, 3, 3], the root's first.
  Tensor rotations() const;
};

// The rest work on the host, on one sequence.

std::vector<Quat> rotations_in(const Tensor& axis_angles);
/// [frames, 3 x however many each has].
Tensor axis_angles_of(const std::vector<Quat>& rotations, int64_t frames);
/// From [..., 6] or from [..., 3, 3].
std::vector<Quat> rotations_in_6d(const Tensor& rows);
std::vector<Quat> rotations_in_matrices(const Tensor& matrices);
/// From and to [frames, 4, 4].
std::vector<Pose> poses_in(const Tensor& matrices);
Tensor matrices_of(const std::vector<Pose>& poses);
std::vector<Quat> rotations_of(const std::vector<Pose>& poses);

/// The rotation whose first two rows are nearest to a weighted mean of those of `a` and `b`. Each of the six entries
/// has its own weight.
Quat blend_6d(const Quat& a, const Quat& b, const std::array<double, 6>& weights);

/// Each frame's 22 joints.
Motion joints_of(const BodyParams& params, const BodyModel& body);

/// Turns the orientation and the translation alike.
BodyParams turned(BodyParams params, const Quat& turn);
/// With the left and right sides exchanged, by a reflection of x.
BodyParams mirrored(const BodyParams& params);
/// Linear in time, with the ends aligned.
BodyParams resampled(const BodyParams& params, int64_t frames);
/// The same body in the frame of `cameras`, each of which takes points from the world.
BodyParams in_camera(BodyParams params, const std::vector<Pose>& cameras, const BodyModel& body);

/// "cam_angvel" [frames, 6]: the camera's turn to the next frame, given its rotations from the world.
Tensor camera_turns(const std::vector<Quat>& cameras);
/// "R_c2gv" [frames, 3, 3]: to the frame whose y is vertical and whose z is where the camera heads.
Tensor to_gravity_view(const std::vector<Quat>& cameras, const Vec3& gravity, bool y_up);

/// [3, 3], with the centre in the middle of the image.
Tensor intrinsics(double focal_length, double width, double height);

}  // namespace kinema::geometry
