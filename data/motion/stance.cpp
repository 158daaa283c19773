#include "data/motion/stance.h"

#include <algorithm>
#include <numbers>

#include "engine/core/tensor.h"

namespace kinema::data {
namespace {

using namespace geometry;
using Take = std::vector<Stance>;

constexpr Vec3 kX{1, 0, 0}, kY{0, 1, 0}, kZ{0, 0, 1};
constexpr double kDegree = std::numbers::pi / 180;

/// False if either has no length.
bool within(double degrees, const Vec3& a, const Vec3& b) {
  return dot(a, b) > std::cos(degrees * kDegree) * norm(a) * norm(b);
}

template <class Measure>
auto mean(const Take& take, const Measure& measure) {
  decltype(measure(take[0])) sum{};
  for (const Stance& stance : take) sum += measure(stance);
  return (1 / static_cast<double>(take.size())) * sum;
}

/// The first, which for the chest is the neck. kBodyJoints if there is none.
int child_of(int j) { return static_cast<int>(std::ranges::find(kBodyParents, j) - kBodyParents.begin()); }

Vec3 rise(const Stance& stance) {
  return 0.5 * (stance.between(kLeftAnkle, kHead) + stance.between(kRightAnkle, kHead));
}

bool stands(const Stance& stance, double degrees) {
  return within(degrees, stance.between(kPelvis, kHead), stance.up()) &&
         within(degrees, stance.between(kLeftAnkle, kLeftHip), stance.up()) &&
         within(degrees, stance.between(kRightAnkle, kRightHip), stance.up()) &&
         within(degrees, stance.between(kRightShoulder, kLeftShoulder), stance.left());
}

// The rest pose.

/// Whether the pose with all angles zero is one of a body. In a rig whose bones all run along one of their own axes it
/// is not, and joints that can hardly turn are far from zero throughout the take.
bool is_at_rest(const Stance& zero, const Take& take) {
  for (const int side : {0, 1}) {
    const Vec3 outwards = side == 0 ? zero.left() : -zero.left();
    if (!within(65, zero.between(kLeftShoulder + side, kLeftElbow + side), outwards - zero.up())) return false;
  }
  for (const int j : {kSpine1, kSpine2, kSpine3, kNeck, kLeftCollar, kRightCollar, kLeftAnkle, kRightAnkle}) {
    const bool is_ankle = j == kLeftAnkle || j == kRightAnkle;
    if (is_ankle && within(60, zero.between(j, child_of(j)), cross(zero.left(), zero.up()))) continue;  // as in ballet
    const double angle = mean(take, [&](const Stance& stance) {
      return norm(to_axis_angle(inverse(stance.joints[kBodyParents[j]].rotation) * stance.joints[j].rotation));
    });
    if (angle > 60 * kDegree) return false;
  }
  return stands(zero, 30);
}

/// The coordinate axis within that many degrees of `v`, or else `v`.
Vec3 snapped(double degrees, const Vec3& v) {
  for (const Vec3& axis : {kX, -kX, kY, -kY, kZ, -kZ})
    if (within(degrees, v, axis)) return axis;
  return v;
}

/// A bone's direction, and one across it that fixes its twist.
struct Axes {
  Vec3 along, across;

  /// From X and Y to these.
  Quat rotation() const {
    const Vec3 x = normalized(along), z = normalized(cross(along, across));
    return to_quaternion(transposed({x, cross(z, x), z}));
  }
};

/// Builds a T-pose with SMPL's axes, by finding each joint's `Axes` in its own frame, parents first.
class TPose {
 public:
  TPose(const Bvh& bvh, const Matches& matches, const Take& take) : bvh_(bvh), matches_(matches), take_(take) {
    for (int j = 0; j < kBodyJoints; ++j) {
      const int parent = kBodyParents[j];
      const bool has_no_own = j != kPelvis && matches[j] == matches[parent];
      Pose& joint = stance.joints[j];
      joint.rotation =
          has_no_own ? stance.joints[parent].rotation : wanted(j).rotation() * inverse(found(j).rotation());
      if (j != kPelvis) joint.position = stance.joints[parent] * line(parent, parent, j);
    }
  }

  Stance stance;

 private:
  /// In SMPL's T-pose. Across a limb is the axis about which it bends: knees backwards, and elbows forwards.
  static Axes wanted(int j) {
    switch (j) {
      case kLeftHip:
      case kRightHip:
      case kLeftKnee:
      case kRightKnee: return {-kY, kX};
      case kLeftAnkle:
      case kRightAnkle: return {{0, -0.4, 1}, kX};
      case kLeftToe:
      case kRightToe: return {kZ, kX};
      case kLeftCollar:
      case kLeftShoulder:
      case kLeftElbow:
      case kLeftWrist: return {kX, -kY};
      case kRightCollar:
      case kRightShoulder:
      case kRightElbow:
      case kRightWrist: return {-kX, kY};
      default: return {kY, kX};
    }
  }

  /// Riggers lay a joint's axes along its bone, so a direction that is near an axis is taken to be that axis.
  Axes found(int j) const {
    Axes axes = j == kPelvis ? pelvis() : hinge_of(j) != kPelvis ? limb(j) : stiff(j);
    require(norm(cross(axes.along, axes.across)) > 0, "the bones at the ", joint_name(j),
            " have no length, or no side");
    if (norm(snapped(1, axes.along) - normalized(axes.along)) < 0.02)
      axes.across = snapped(30, cross(cross(axes.along, axes.across), axes.along));
    return axes;
  }

  Axes pelvis() const {
    const Vec3 trunk = line(kPelvis, kLeftHip, kNeck) + line(kPelvis, kRightHip, kNeck);
    return {snapped(30, trunk), line(kPelvis, kRightHip, kLeftHip)};
  }

  /// The knee or elbow that a limb's bone starts or ends in, and for any other joint the pelvis.
  static int hinge_of(int j) {
    for (const int hinge : {kLeftKnee, kRightKnee, kLeftElbow, kRightElbow})
      if (j == hinge || j == kBodyParents[hinge]) return hinge;
    return kPelvis;
  }

  /// One that never bends keeps its parent's twist.
  Axes limb(int j) const {
    const int hinge = hinge_of(j), start = kBodyParents[hinge], end = child_of(hinge);
    const Vec3 bend = seen_from(j, [&](const Stance& now) {
      const Vec3 upper = now.between(start, hinge), lower = now.between(hinge, end);
      return (1 / (norm(upper) * norm(lower))) * cross(upper, lower);
    });
    return {line(j, j, child_of(j)), norm(bend) > std::sin(5 * kDegree) ? bend : inherited(j).across};
  }

  /// On average it is turned as its parent is. Its bone says more, unless that is only a stub in some other direction.
  Axes stiff(int j) const {
    Axes axes = inherited(j);
    Vec3 bone;
    if (child_of(j) < kBodyJoints) {
      bone = line(j, j, child_of(j));
    } else {
      for (const Bvh::Joint& joint : bvh_.joints) bone += joint.parent == matches_[j] ? joint.offset : Vec3{};
    }
    if (within(60, bone, axes.along)) axes.along = snapped(15, bone);
    if (j == kSpine3) axes.across = line(j, kRightShoulder, kLeftShoulder);
    return axes;
  }

  Axes inherited(int j) const {
    const int parent = kBodyParents[j];
    const auto carried = [&](const Vec3& axis) {
      const Vec3 in_parent = inverse(stance.joints[parent].rotation) * axis;
      return seen_from(j, [&](const Stance& now) { return now.joints[parent].rotation * in_parent; });
    };
    return {carried(wanted(j).along), carried(wanted(j).across)};
  }

  /// A direction's mean over the take, in a joint's own axes.
  template <class Direction>
  Vec3 seen_from(int j, const Direction& direction) const {
    return mean(take_, [&](const Stance& now) { return inverse(now.joints[j].rotation) * direction(now); });
  }
  Vec3 line(int j, int from, int to) const {
    return seen_from(j, [&](const Stance& now) { return now.between(from, to); });
  }

  const Bvh& bvh_;
  const Matches& matches_;
  const Take& take_;
};

// Which way is up.

/// The height of the lowest joint over a take, in lengths of a leg.
struct Floor {
  Floor(const Take& take, const Vec3& up) {
    const auto lowest = [&](const Stance& stance) {
      double height = HUGE_VAL;
      for (const Pose& joint : stance.joints) height = std::min(height, dot(joint.position, up));
      return height / stance.leg_length();
    };
    level = mean(take, lowest);
    wavering = std::sqrt(mean(take, [&](const Stance& stance) { return std::pow(lowest(stance) - level, 2); }));
  }

  bool is_at_zero() const { return level > -0.05 && level < 0.2 && wavering < 0.05; }

  double level, wavering;
};

/// A body that lies along Z looks like one that stands along Z. But the floor stays where it is, and is mostly at zero.
Vec3 up_in(const Take& take, const Vec3& usual) {
  const auto is_ever_along = [&](const Vec3& axis) {
    return std::ranges::any_of(take, [&](const Stance& stance) {
      return within(30, rise(stance), axis) && norm(rise(stance)) > stance.leg_length();
    });
  };
  const Vec3 other = usual.y != 0 ? kZ : kY;
  const Floor floor(take, usual);
  if (is_ever_along(usual))
    return is_ever_along(other) && 2 * Floor(take, other).wavering + 0.02 < floor.wavering ? other : usual;
  if (floor.is_at_zero()) return usual;
  for (const Vec3& axis : {other, -usual, -other})
    if (is_ever_along(axis)) return axis;
  return usual;
}

// Frames that are no motion.

double leap(const Stance& from, const Stance& to) {
  double longest = 0;
  for (int j = 0; j < kBodyJoints; ++j)
    longest = std::max(longest, norm(to.joints[j].position - from.joints[j].position));
  return longest;
}

/// How many frames hold a T-pose or the pose of zero angles, from which the body then leaps into its motion.
size_t added_frames(const Bvh& bvh, const Matches& matches) {
  const auto at = [&](size_t t) { return Stance::of(bvh, matches, bvh.frames[t]); };
  const size_t held =
      std::ranges::find_if(bvh.frames, [&](auto& frame) { return frame != bvh.frames[0]; }) - bvh.frames.begin();
  if (held + 1 >= bvh.frames.size()) return 0;
  const Stance first = at(0);
  const bool is_zero = std::ranges::all_of(first.joints, [&](const Pose& joint) {
    return norm(to_axis_angle(inverse(first.joints[kPelvis].rotation) * joint.rotation)) < kDegree;
  });
  const bool leaps = leap(first, at(held)) > 0.1 * first.leg_length() + 3 * leap(at(held), at(held + 1));
  return leaps && (is_zero || first.is_t_pose()) ? held : 0;
}

}  // namespace

Stance Stance::of(const Bvh& bvh, const Matches& matches, std::span<const double> values) {
  const std::vector<Pose> all = bvh.pose(values);
  Stance stance;
  for (int j = 0; j < kBodyJoints; ++j) stance.joints[j] = all[matches[j]];
  return stance;
}

double Stance::leg_length() const { return norm(between(kLeftHip, kLeftKnee)) + norm(between(kLeftKnee, kLeftAnkle)); }

Vec3 Stance::up() const {
  const Vec3 line = rise(*this);
  const int axis = std::abs(line.y) >= std::abs(line.z) ? 1 : 2;
  return std::copysign(1, line[axis]) * unit_vector(axis);
}

Vec3 Stance::left() const { return cross(up(), normalized(cross(between(kRightHip, kLeftHip), up()))); }

bool Stance::is_t_pose() const {
  return stands(*this, 15) && within(15, between(kLeftShoulder, kLeftWrist), left()) &&
         within(15, between(kRightWrist, kRightShoulder), left());
}

Reading interpret(const Bvh& bvh, const Matches& matches) {
  constexpr size_t kMostSamples = 2000;
  const size_t added = added_frames(bvh, matches);
  Take take;
  for (size_t t = added; t < bvh.frames.size(); t += 1 + bvh.frames.size() / kMostSamples)
    take.push_back(Stance::of(bvh, matches, bvh.frames[t]));

  const Stance first = Stance::of(bvh, matches, bvh.frames[0]), zero = Stance::of(bvh, matches, {});
  const bool has_rest = is_at_rest(zero, take);
  if (first.is_t_pose() && !(has_rest && zero.is_t_pose()))
    return {first, up_in(take, first.up()), std::max<size_t>(added, 1)};
  const Stance rest = has_rest ? zero : TPose(bvh, matches, take).stance;
  return {rest, up_in(take, rest.up()), added};
}

}  // namespace kinema::data
