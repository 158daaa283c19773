#include "data/genmo/synthetic_camera.h"

#include <algorithm>
#include <numbers>

#include "models/geometry/tensors.h"

namespace kinema::genmo {
namespace {

using namespace geometry;
using std::numbers::pi;

/// The tangent of half the field of view for which the camera is placed.
double half_view(FocalRule rule) { return kSyntheticImageSize / 2 / (rule == FocalRule::fov ? 2352.31 : 784.46); }

Quat euler(double yaw, double pitch, double roll) {
  return from_axis_angle({0, 0, roll}) * from_axis_angle({pitch, 0, 0}) * from_axis_angle({0, yaw, 0});
}

Vec3 times(const std::array<double, 3>& weights, const Vec3& v) {
  return {weights[0] * v.x, weights[1] * v.y, weights[2] * v.z};
}

/// The order of the draws is the authors', so that their recorded ones give their paths.
class Rig {
 public:
  Rig(const Tensor& joints, double half_view, DrawStream& draws)
      : frames_(joints.size(0)), half_view_(half_view), draws_(draws), roots_(unpack<Vec3>(joints.select(1, 0))) {
    const double yaw = 2 * pi * draws.uniform(), pitch = clipped(pi / 36 + draws.normal() * pi / 8, pi / 2);
    first_.rotation = euler(yaw, pitch, clipped(draws.normal() * pi / 24, pi / 2)) * from_axis_angle({0, 0, pi});
    first_.position = place_subject() - first_.rotation * roots_[0];
    path.assign(frames_, first_);
  }

  void move() {
    const double kind = draws_.uniform();
    if (kind >= 0.6) return;
    if (kind < 0.25) {
      turn(1);
      drift(first_.rotation, times({1, 0.25, 1}, normal_vector()));
    } else if (kind >= 0.4 && kind < 0.5) {
      follow(0);
      swing();
    } else {
      turn(0.5);
      follow(kind < 0.4 ? 0 : kind < 0.55 ? -0.5 : 1);
    }
    jolt();
    tremble();
  }

  /// Backs away until every joint is half a metre in front, and the root is in view.
  void frame(const std::vector<Vec3>& joints) {
    double nearest = INFINITY;
    for (size_t i = 0; i < joints.size(); ++i)
      nearest = std::min(nearest, (path[i / (joints.size() / frames_)] * joints[i]).z);
    back_away(std::max(0.5 - nearest, 0.0));
    double widest = half_view_, distance = 0;
    for (int64_t t = 0; t < frames_; ++t) {
      const Vec3 root = path[t] * roots_[t];
      const double offset = std::max(std::abs(root.x), std::abs(root.y));
      if (offset / root.z <= widest) continue;
      widest = offset / root.z;
      distance = offset / half_view_ - root.z;
    }
    back_away(distance);
  }

  std::vector<Pose> path;

 private:
  static double clipped(double value, double bound) { return std::clamp(value, -bound, bound); }
  Vec3 normal_vector() { return {draws_.normal(), draws_.normal(), draws_.normal()}; }

  Vec3 place_subject() {
    const bool near = draws_.uniform() < 0.4;
    const double z = near ? 1 + 5 * draws_.uniform() : 4 + 8 * draws_.uniform(), reach = half_view_ * z;
    if (near) return {0.7 * reach * draws_.signed_uniform(), 0.5 * reach * draws_.signed_uniform(), z};
    return {clipped(1.6 * draws_.normal(), 0.9 * reach), clipped(0.8 * draws_.normal(), 0.9 * reach), z};
  }

  /// Weights that rise from 0 to 1 in `rise` frames and then, if there are more, fall. Each channel's inner ones waver.
  template <size_t kWidth>
  std::vector<std::array<double, kWidth>> ramp(int64_t count, int64_t rise) {
    std::vector<std::array<double, kWidth>> weights(count);
    for (size_t channel = 0; channel < kWidth; ++channel) {
      for (int64_t t = 1; t < count; ++t) {
        const double waver = t + 1 < count ? 0.2 * draws_.signed_uniform() : 0;
        weights[t][channel] =
            (static_cast<double>(t < rise ? t : count - 1 - t) + waver) / static_cast<double>(rise - 1);
      }
    }
    return weights;
  }

  void turn(double amount) {
    const Vec3 angles{draws_.signed_uniform() * pi / 6, draws_.signed_uniform() * pi / 3,
                      draws_.signed_uniform() * pi / 6};
    const Quat last = first_.rotation * from_axis_angle(amount * angles);
    for (size_t t = 0; const auto& weights : ramp<6>(frames_, frames_))
      path[t++].rotation = blend_6d(first_.rotation, last, weights);
  }

  void swing() {
    const double yaw = pi * draws_.normal(), pitch = draws_.normal() * pi / 16, roll = draws_.normal() * pi / 16;
    const Quat start = inverse(first_.rotation), last = euler(yaw, pitch, roll) * start;
    for (size_t t = 0; const auto& weights : ramp<6>(frames_, frames_))
      path[t++].rotation = inverse(blend_6d(start, last, weights));
  }

  void drift(const Quat& axes, const Vec3& distance) {
    for (size_t t = 0; const auto& weights : ramp<3>(frames_, frames_))
      path[t++].position += axes * times(weights, distance);
  }

  /// `zoom` is the share of its distance by which the camera falls back.
  void follow(double zoom) {
    const Vec3 offset = inverse(first_).position - roots_[0];
    for (int64_t t = 0; t < frames_; ++t) path[t].position = -(first_.rotation * (roots_[t] + offset));
    const double z = zoom * norm(offset) * std::clamp(1 + 0.1 * draws_.normal(), 0.67, 1.5);
    drift({}, 0.5 * normal_vector() + Vec3{0, 0, z});
  }

  void jolt() {
    constexpr int64_t kHalf = 10;
    const double kind = draws_.uniform();
    if (kind >= 0.5 || frames_ <= 3 * kHalf) return;
    for (Pose& pose : path) pose = inverse(pose);
    if (kind >= 0.2) {
      const Quat knock = from_axis_angle(pi / 36 * normal_vector());
      const int64_t peak = draws_.integer(kHalf, frames_ - 2 * kHalf);
      const Quat knocked = knock * path[peak].rotation;
      for (int64_t t = peak - kHalf; const auto& weights : ramp<6>(2 * kHalf, kHalf)) {
        path[t].rotation = blend_6d(path[t].rotation, knocked, weights);
        ++t;
      }
    }
    if (kind < 0.2 || kind >= 0.4) {
      const Vec3 knock = 0.15 * normal_vector();
      int64_t t = draws_.integer(kHalf, frames_ - 2 * kHalf) - kHalf;
      for (const auto& weights : ramp<3>(2 * kHalf, kHalf)) path[t++].position += times(weights, knock);
    }
    for (Pose& pose : path) pose = inverse(pose);
  }

  void tremble() {
    for (int axis = 0; axis < 3; ++axis) {
      for (Pose& pose : path) pose.position += 0.0025 * draws_.normal() * unit_vector(axis);
    }
  }

  void back_away(double distance) {
    for (Pose& pose : path) pose.position.z += distance;
  }

  int64_t frames_;
  double half_view_;
  DrawStream& draws_;
  std::vector<Vec3> roots_;
  Pose first_;
};

}  // namespace

Tensor synthetic_intrinsics(FocalRule rule) {
  return intrinsics(rule == FocalRule::fov ? 1259.64 : 1415.30, kSyntheticImageSize, kSyntheticImageSize);
}

std::vector<Pose> synthetic_camera(const Tensor& joints, CameraKind kind, FocalRule rule, DrawStream& draws) {
  Rig rig(joints, half_view(rule), draws);
  if (kind == CameraKind::moving) rig.move();
  rig.frame(unpack<Vec3>(joints));
  return rig.path;
}

}  // namespace kinema::genmo
