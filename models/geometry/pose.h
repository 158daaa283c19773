// Rotations and rigid transforms, one at a time, in double precision on the host. Nothing is renormalised, and no
// quaternion's sign is made canonical.
#pragma once

#include <cmath>
#include <vector>

namespace kinema::geometry {

struct Vec3 {
  double x = 0, y = 0, z = 0;

  double operator[](int axis) const { return axis == 0 ? x : axis == 1 ? y : z; }
};

inline Vec3 operator+(const Vec3& a, const Vec3& b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
inline Vec3 operator-(const Vec3& a, const Vec3& b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
inline Vec3 operator-(const Vec3& a) { return {-a.x, -a.y, -a.z}; }
inline Vec3 operator*(double factor, const Vec3& a) { return {factor * a.x, factor * a.y, factor * a.z}; }
inline Vec3& operator+=(Vec3& a, const Vec3& b) { return a = a + b; }
inline double dot(const Vec3& a, const Vec3& b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
inline Vec3 cross(const Vec3& a, const Vec3& b) {
  return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}
inline double norm(const Vec3& a) { return std::sqrt(dot(a, a)); }
inline Vec3 normalized(const Vec3& a) { return (1 / norm(a)) * a; }
inline Vec3 unit_vector(int axis) { return {axis == 0 ? 1.0 : 0.0, axis == 1 ? 1.0 : 0.0, axis == 2 ? 1.0 : 0.0}; }

/// By rows.
struct Mat3 {
  Vec3 x, y, z;

  const Vec3& operator[](int row) const { return row == 0 ? x : row == 1 ? y : z; }
};

inline constexpr Mat3 kIdentity{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}};

inline Mat3 operator+(const Mat3& a, const Mat3& b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
inline Mat3 operator-(const Mat3& a, const Mat3& b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
inline Mat3 operator*(double factor, const Mat3& m) { return {factor * m.x, factor * m.y, factor * m.z}; }
inline Vec3 operator*(const Mat3& m, const Vec3& v) { return {dot(m.x, v), dot(m.y, v), dot(m.z, v)}; }
inline Mat3 transposed(const Mat3& m) { return {{m.x.x, m.y.x, m.z.x}, {m.x.y, m.y.y, m.z.y}, {m.x.z, m.y.z, m.z.z}}; }
inline Mat3 operator*(const Mat3& a, const Mat3& b) {
  const Mat3 columns = transposed(b);
  return {columns * a.x, columns * a.y, columns * a.z};
}
/// The sum of the products of the entries.
inline double dot(const Mat3& a, const Mat3& b) { return dot(a.x, b.x) + dot(a.y, b.y) + dot(a.z, b.z); }
inline Mat3 outer(const Vec3& a, const Vec3& b) { return {a.x * b, a.y * b, a.z * b}; }
/// skew(a) * b is cross(a, b).
inline Mat3 skew(const Vec3& a) { return {{0, -a.z, a.y}, {a.z, 0, -a.x}, {-a.y, a.x, 0}}; }

/// Hamilton's, stored as (w, x, y, z).
struct Quat {
  double w = 1;
  Vec3 v;
};

inline Quat operator*(const Quat& a, const Quat& b) {
  return {a.w * b.w - dot(a.v, b.v), a.w * b.v + b.w * a.v + cross(a.v, b.v)};
}
inline Vec3 operator*(const Quat& q, const Vec3& p) {
  return (q.w * q.w - dot(q.v, q.v)) * p + 2 * dot(q.v, p) * q.v + 2 * q.w * cross(q.v, p);
}
inline Quat inverse(const Quat& q) { return {q.w, -q.v}; }
inline double norm(const Quat& q) { return std::sqrt(q.w * q.w + dot(q.v, q.v)); }
inline Quat normalized(const Quat& q) { return {q.w / norm(q), (1 / norm(q)) * q.v}; }

/// The exponential map.
Quat from_axis_angle(const Vec3& v);
/// The logarithm, with an angle of at most pi.
Vec3 to_axis_angle(const Quat& q);
/// Of q / |q|.
Mat3 to_matrix(const Quat& q);
Quat to_quaternion(const Mat3& m);
/// The shortest rotation that takes one direction to another.
Quat rotation_between(const Vec3& from, const Vec3& to);

/// T_a_b takes points from frame b to frame a.
struct Pose {
  Quat rotation;
  Vec3 position;
};

inline Vec3 operator*(const Pose& pose, const Vec3& point) { return pose.position + pose.rotation * point; }
inline Pose operator*(const Pose& a, const Pose& b) { return {a.rotation * b.rotation, a * b.position}; }
inline Pose inverse(const Pose& pose) { return {inverse(pose.rotation), -(inverse(pose.rotation) * pose.position)}; }

/// Each frame's joints in the world, the root first.
using Motion = std::vector<std::vector<Pose>>;

}  // namespace kinema::geometry
