#include "data/motion/retarget.h"

#include <algorithm>

#include "data/motion/stance.h"

namespace kinema::data {
namespace {

using namespace geometry;

std::string simplified(std::string_view name) {
  std::string letters;
  for (const unsigned char c : name) {
    if (std::isalnum(c) != 0) letters += static_cast<char>(std::tolower(c));
  }
  return letters;
}

/// "mixamorig:LeftHand" has the words mixamorig, Left and Hand.
bool starts_word(std::string_view name, size_t at) {
  if (at == 0) return true;
  const unsigned char before = name[at - 1], here = name[at];
  return std::isalpha(here) != 0 &&
         (std::isalpha(before) == 0 || (std::islower(before) != 0 && std::isupper(here) != 0));
}

class Matcher {
 public:
  explicit Matcher(const Bvh& bvh) : joints_(bvh.joints), head_(named({"head"}, "")) {}

  Matches match() const {
    Matches m{};
    m[kHead] = head_;
    for (const int side : {0, 1}) {
      const std::string name = side == 0 ? "left" : "right";
      m[kLeftAnkle + side] = named({"ankle", "foot"}, name);
      m[kLeftKnee + side] = above(m[kLeftAnkle + side]);
      m[kLeftHip + side] = above(m[kLeftKnee + side]);
      m[kLeftToe + side] = below(m[kLeftAnkle + side]);
      m[kLeftWrist + side] = named({"wrist", "hand"}, name);
      m[kLeftElbow + side] = above(m[kLeftWrist + side]);
      m[kLeftShoulder + side] = above(m[kLeftElbow + side]);
      m[kLeftCollar + side] = above(m[kLeftShoulder + side]);
    }
    m[kPelvis] = fork(m[kLeftHip], m[kRightHip]);
    m[kNeck] = above(m[kHead]);

    std::vector<int> spine{fork(m[kLeftShoulder], m[kRightShoulder])};  // downwards
    while (spine.back() > 0 && joints_[spine.back()].parent > fork(spine[0], m[kPelvis]))
      spine.push_back(joints_[spine.back()].parent);
    m[kSpine3] = spine.front();
    m[kSpine2] = spine[spine.size() / 2];
    m[kSpine1] = spine.back();
    return m;
  }

 private:
  /// A name may have any words before these, such as an actor's. The joint with the least before them is taken.
  int named(const std::vector<std::string>& parts, const std::string& side) const {
    constexpr size_t kLongestName = 200;
    const std::string initial = side.substr(0, 1);
    for (const std::string& part : parts) {
      for (size_t at = 0; at < kLongestName; ++at) {
        for (int j = 0; j < std::ssize(joints_); ++j) {
          const std::string_view whole = joints_[j].name;
          if (at >= whole.size() || whole.size() > kLongestName || !starts_word(whole, at)) continue;
          const std::string name = simplified(whole.substr(at));
          if (name == side + part || name == initial + part || name == part + side || name == part + initial) return j;
        }
      }
    }
    fail("no joint is named as the ", side, side.empty() ? "" : " ", parts.back(),
         ". A human's skeleton needs names such as Head, LeftHand, l_wrist, RightFoot or ankle.R");
  }

  /// Past the bones that only twist a limb.
  int above(int joint) const {
    const int parent = joints_[joint].parent;
    require(parent >= 0, "a limb or the neck has too few joints below ", joints_[joint].name);
    // What it shares with the head's name is a prefix such as "Troll_".
    const std::string& own = joints_[parent].name;
    const std::string name = simplified({std::ranges::mismatch(own, joints_[head_].name).in1, own.end()});
    return name.find("roll") != std::string::npos || name.find("twist") != std::string::npos ? above(parent) : parent;
  }

  int below(int joint) const {
    require(joint + 1 < std::ssize(joints_) && joints_[joint + 1].parent == joint, joints_[joint].name,
            " has neither a toe nor an End Site");
    return joint + 1;
  }

  int fork(int a, int b) const {
    while (a != b) (a > b ? a : b) = joints_[std::max(a, b)].parent;
    return a;
  }

  const std::vector<Bvh::Joint>& joints_;
  int head_;
};

Vec3 middle(const Vec3& a, const Vec3& b) { return 0.5 * (a + b); }

/// For each joint, from SMPL's axes to those of its match.
std::array<Quat, kBodyJoints> bindings(const Stance& rest, const Skeleton& skeleton) {
  const Quat facing = to_quaternion(transposed({rest.left(), rest.up(), cross(rest.left(), rest.up())}));
  std::array<Quat, kBodyJoints> standing, bound;
  for (int j = 0; j < kBodyJoints; ++j) {
    standing[j] = j == kPelvis ? facing : standing[kBodyParents[j]];
    for (int end : {kLeftKnee, kRightKnee, kLeftAnkle, kRightAnkle, kLeftElbow, kRightElbow, kLeftWrist, kRightWrist}) {
      if (kBodyParents[end] != j) continue;
      const Vec3 bone = rest.between(j, end);
      require(norm(bone) > 0, "the bone that ends in the ", joint_name(end), " has no length");
      standing[j] = rotation_between(standing[j] * skeleton.offsets[end], bone) * standing[j];
    }
    bound[j] = inverse(rest.joints[j].rotation) * standing[j];
  }
  return bound;
}

}  // namespace

Capture retarget(const Bvh& bvh, const BodyModel& body, double metres_per_unit) {
  const Matches matches = Matcher(bvh).match();
  const auto [rest, up, first_frame] = interpret(bvh, matches);

  const double own_leg = norm(body.mean.offsets[kLeftKnee]) + norm(body.mean.offsets[kLeftAnkle]);
  const double scale = metres_per_unit > 0 ? metres_per_unit : own_leg / rest.leg_length();
  const double leg = scale * rest.leg_length();
  require(leg > 0.3 && leg < 1.4, "at ", scale, " metres a unit its legs are ", leg,
          " m long; check prepare.bvh_scale");
  Capture capture{bvh.fps};
  if (&body == &generic_body()) {
    std::vector<Vec3> measured;
    for (const Pose& joint : rest.joints) measured.push_back(scale * joint.position);
    capture.betas = fit_generic_body(measured);
  }
  const Skeleton skeleton = body.skeleton(capture.betas);
  const std::array<Quat, kBodyJoints> bound = bindings(rest, skeleton);
  const Quat z_up = rotation_between(up, {0, 0, 1});

  for (const std::vector<double>& values : std::span(bvh.frames).subspan(first_frame)) {
    const std::vector<Pose> joints = bvh.pose(values);
    const auto turn = [&](int j) { return z_up * joints[matches[j]].rotation * bound[j]; };
    // Skeletons disagree on where the pelvis is, but not the hips.
    const Vec3 hips = scale * (z_up * middle(joints[matches[kLeftHip]].position, joints[matches[kRightHip]].position));
    capture.roots.push_back(
        {turn(kPelvis), hips - turn(kPelvis) * middle(skeleton.offsets[kLeftHip], skeleton.offsets[kRightHip])});
    std::vector<Quat>& frame = capture.rotations.emplace_back(kSmplhJoints - 1);
    for (int j = 1; j < kBodyJoints; ++j) frame[j - 1] = inverse(turn(kBodyParents[j])) * turn(j);
  }
  return capture;
}

}  // namespace kinema::data
