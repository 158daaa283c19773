// What a BVH file leaves unsaid: the pose in which its body stands at rest, and which way is up.
#pragma once

#include "data/motion/bvh.h"

namespace kinema::data {

/// The file's joint for each of SMPL's.
using Matches = std::array<int, geometry::kBodyJoints>;

/// A pose of the file's: where the match of each of SMPL's joints is, and how it is turned.
struct Stance {
  static Stance of(const Bvh& bvh, const Matches& matches, std::span<const double> values);

  geometry::Vec3 between(int from, int to) const { return joints[to].position - joints[from].position; }
  double leg_length() const;
  /// The nearest of ±Y and ±Z to the line from the ankles to the head.
  geometry::Vec3 up() const;
  /// Across the hips, and level.
  geometry::Vec3 left() const;
  bool is_t_pose() const;

  std::array<geometry::Pose, geometry::kBodyJoints> joints;
};

struct Reading {
  Stance rest;         ///< standing, with its trunk, collar bones and feet as in SMPL's T-pose
  geometry::Vec3 up;   ///< in the frames
  size_t first_frame;  ///< after those that an exporter put before the motion
};

/// The rest pose is the first frame if that is a T-pose, or the pose with all angles zero if a body can stand in it.
/// Otherwise it is built from the bones' directions, and from the axes about which the knees and elbows bend.
Reading interpret(const Bvh& bvh, const Matches& matches);

}  // namespace kinema::data
