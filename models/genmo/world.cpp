#include "models/genmo/world.h"

#include <numbers>

#include "models/geometry/tensors.h"

namespace kinema::genmo {
namespace {

using namespace geometry;

/// A Gaussian of three frames, with the edges repeated.
std::vector<Vec3> smoothed(const std::vector<Vec3>& values) {
  constexpr int64_t kRadius = 12;
  std::vector<Vec3> result;
  for (int64_t t = 0; t < std::ssize(values); ++t) {
    Vec3 total;
    double weights = 0;
    for (int64_t offset = -kRadius; offset <= kRadius; ++offset) {
      const double weight = std::exp(-static_cast<double>(offset * offset) / 18);
      total += weight * values[std::clamp<int64_t>(t + offset, 0, std::ssize(values) - 1)];
      weights += weight;
    }
    result.push_back(1 / weights * total);
  }
  return result;
}

/// About y, from the heading of `next` to that of `now`.
Vec3 yaw_between(const Vec3& next, const Vec3& now) {
  return {0, std::atan2(cross(next, now).y, next.x * now.x + next.z * now.z), 0};
}

struct Limb {
  std::vector<int> joints;  ///< those that turn, from the trunk outwards
  int contact;              ///< the end, as an index of kContactJoints
};

}  // namespace

BodyParams roll_out(const Decoded& motion, const Tensor& camera_turns, bool gv_y_up) {
  const std::vector<Quat> upright = rotations_in(motion.global_orient_gv), seen = rotations_in(motion.global_orient);
  std::vector<Vec3> yaws;
  for (const Quat& turn : rotations_in_6d(camera_turns)) {
    const Quat to_upright = upright[yaws.size()] * inverse(seen[yaws.size()]);
    const Quat back = norm(to_axis_angle(turn)) < 1e-5 ? Quat{} : inverse(turn);
    yaws.push_back(yaw_between(to_upright * back * Vec3{0, 0, 1}, to_upright * Vec3{0, 0, 1}));
  }
  yaws = smoothed(yaws);

  const std::vector<Vec3> velocities = unpack<Vec3>(motion.local_transl_vel);
  std::vector<Quat> orientations;
  std::vector<Vec3> places;
  Quat heading = from_axis_angle({0, 0, gv_y_up ? 0 : std::numbers::pi});
  for (size_t t = 0; t < upright.size(); ++t) {
    if (t > 0) heading = heading * from_axis_angle(-yaws[t]);
    places.push_back(t > 0 ? places.back() + orientations.back() * velocities[t - 1] : Vec3{});
    orientations.push_back(heading * upright[t]);
  }
  return {axis_angles_of(orientations, std::ssize(places)), motion.body_pose, motion.betas, pack(places, {-1, 3})};
}

Tensor steady_translation(const BodyParams& world, const Tensor& contacts, const BodyModel& body) {
  const Motion joints = joints_of(world, body);
  const std::vector<double> logits = contacts.to_vector<double>();
  const std::vector<Vec3> given = unpack<Vec3>(world.transl);
  std::vector<Vec3> places{given[0]};
  for (size_t t = 0; t + 1 < given.size(); ++t) {
    const std::span<const double> still(&logits[t * kContacts], kContacts);
    Vec3 drift;
    double weights = 0;
    for (int i = 0; i < kContacts; ++i) {
      const double weight = still[i] > 0 ? std::exp(still[i] - *std::max_element(still.begin(), still.end())) : 0;
      drift += weight * (joints[t + 1][kContactJoints[i]].position - joints[t][kContactJoints[i]].position);
      weights += weight;
    }
    places.push_back(places.back() + given[t + 1] - given[t] - 1 / std::max(weights, 1.0) * drift);
  }

  double lowest = INFINITY;
  for (size_t t = 0; t < given.size(); ++t) {
    for (const Pose& joint : joints[t]) lowest = std::min(lowest, joint.position.y - given[t].y + places[t].y);
  }
  std::vector<Vec3> result = smoothed(places);
  for (size_t t = 0; t < given.size(); ++t) result[t].y = places[t].y - lowest;
  return pack(result, {-1, 3});
}

Tensor pinned_pose(const BodyParams& world, const Tensor& contacts, const BodyModel& body) {
  const Limb limbs[]{{{kLeftHip, kLeftKnee}, 0},
                     {{kRightHip, kRightKnee}, 2},
                     {{kLeftCollar, kLeftShoulder, kLeftElbow}, 4},
                     {{kRightCollar, kRightShoulder, kRightElbow}, 5}};
  const std::vector<double> logits = contacts.to_vector<double>();
  const Motion motion = joints_of(world, body);
  std::vector<Quat> rotations = rotations_in(world.body_pose);
  for (const auto& [joints, contact] : limbs) {
    Vec3 target;
    for (size_t t = 0; t < motion.size(); ++t) {
      std::vector<Pose> chain;
      for (const int joint : joints) chain.push_back(motion[t][joint]);
      Vec3 end = motion[t][kContactJoints[contact]].position;
      target = end + (t > 0 ? 1 / (1 + std::exp(-logits[(t - 1) * kContacts + contact])) : 0) * (target - end);

      for (size_t step = 0; step < 2 * chain.size(); ++step) {
        const size_t i = step % chain.size();
        const Vec3 pivot = chain[i].position, whole = to_axis_angle(rotation_between(end - pivot, target - pivot));
        const Quat turn = from_axis_angle(static_cast<double>(i + 2) / 5 * whole);
        const Pose move{turn, pivot - turn * pivot};
        for (Pose& joint : std::span(chain).subspan(i)) joint = move * joint;
        end = move * end;
      }
      for (size_t i = 0; i < chain.size(); ++i) {
        const Pose& parent = i > 0 ? chain[i - 1] : motion[t][kBodyParents[joints[0]]];
        rotations[t * (kBodyJoints - 1) + joints[i] - 1] = inverse(parent.rotation) * chain[i].rotation;
      }
    }
  }
  return axis_angles_of(rotations, world.frames());
}

}  // namespace kinema::genmo
