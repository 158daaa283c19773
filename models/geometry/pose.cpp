#include "models/geometry/pose.h"

namespace kinema::geometry {

Quat from_axis_angle(const Vec3& v) {
  const double square = dot(v, v), angle = std::sqrt(square);
  if (square < 1e-5) return {1 - square / 8 + square * square / 384, (0.5 - square / 48 + square * square / 3840) * v};
  return {std::cos(angle / 2), std::sin(angle / 2) / angle * v};
}

Vec3 to_axis_angle(const Quat& q) {
  const double sine = norm(q.v);
  if (sine < 1e-12) return 2 / q.w * q.v;
  return std::copysign(2 * std::atan2(sine, std::abs(q.w)), q.w) / sine * q.v;
}

Mat3 to_matrix(const Quat& q) {
  const Mat3 k = skew(q.v);
  return kIdentity + 2 / (q.w * q.w + dot(q.v, q.v)) * (q.w * k + k * k);
}

Quat to_quaternion(const Mat3& m) {
  // Each branch is the quaternion times four times one of its components, which is never small in that branch.
  const auto scaled = [](double square, const Quat& q) {
    const double factor = 0.5 / std::sqrt(square);
    return Quat{factor * q.w, factor * q.v};
  };
  const Vec3 odd{m.z.y - m.y.z, m.x.z - m.z.x, m.y.x - m.x.y}, even{m.z.y + m.y.z, m.x.z + m.z.x, m.y.x + m.x.y};
  if (m.z.z < 0 && m.x.x > m.y.y) {
    const double s = 1 + m.x.x - m.y.y - m.z.z;
    return scaled(s, {odd.x, {s, even.z, even.y}});
  }
  if (m.z.z < 0) {
    const double s = 1 - m.x.x + m.y.y - m.z.z;
    return scaled(s, {odd.y, {even.z, s, even.x}});
  }
  if (m.x.x < -m.y.y) {
    const double s = 1 - m.x.x - m.y.y + m.z.z;
    return scaled(s, {odd.z, {even.y, even.x, s}});
  }
  const double s = 1 + m.x.x + m.y.y + m.z.z;
  return scaled(s, {s, odd});
}

Quat rotation_between(const Vec3& from, const Vec3& to) {
  const Vec3 a = normalized(from), b = normalized(to);
  if (dot(a, b) > 1e-12 - 1) return normalized(Quat{1 + dot(a, b), cross(a, b)});
  return {0, normalized(cross(a, unit_vector(std::abs(a.x) < 0.5 ? 0 : 1)))};
}

}  // namespace kinema::geometry
