// The orthogonal matrix that is nearest to a 3 x 3 one: U V^T of its singular value decomposition.
#pragma once

#include <cmath>

#include "kernels/common/host_device.h"
#include "kernels/common/view.h"

namespace kinema::kernels {

/// For each matrix. A matrix that is not finite gives NaN.
struct NearestOrthogonal {
  static constexpr std::string_view kName = "nearest_orthogonal";
  View out, matrices;  ///< f32 [n, 3, 3]
  bool may_reflect;

  void operands(auto& use) { use.writes(out).reads(matrices); }
  int64_t bytes() const { return bytes_in(out, matrices); }
};

/// By one-sided Jacobi rotations, which make the rows orthogonal: J m = S V^T, so U = J^T.
class Polar {
 public:
  /// Both are row-major, and may be the same.
  template <class T>
  static KINEMA_HOST_DEVICE void project(T* out, const T* m, bool may_reflect) {
    constexpr int kSweeps = 6;
    Line a{{m[0], m[1], m[2]}, {1, 0, 0}}, b{{m[3], m[4], m[5]}, {0, 1, 0}}, c{{m[6], m[7], m[8]}, {0, 0, 1}};
    const double nan_unless_finite = 0 * (dot(a.v, a.v) + dot(b.v, b.v) + dot(c.v, c.v));
    for (int sweep = 0; sweep < kSweeps; ++sweep) turn(a, b), turn(a, c), turn(b, c);

    // The shortest rows may be nothing but rounding.
    a.v = unit(a.v, {1, 0, 0});
    const Row any = unit(cross(a.v, {0, 0, 1}), {1, 0, 0});
    b.v = unit(cross(cross(a.v, b.v), a.v), any);
    const Row proper = cross(a.v, b.v);
    c.v = mix(may_reflect && dot(proper, c.v) < 0 ? -1 : 1, proper, 0, proper);
    const auto put = [&](T* row, double of_a, double of_b, double of_c) {
      const Row sum = mix(1, mix(of_a, a.v, of_b, b.v), of_c + nan_unless_finite, c.v);
      row[0] = static_cast<T>(sum.x), row[1] = static_cast<T>(sum.y), row[2] = static_cast<T>(sum.z);
    };
    put(out, a.u.x, b.u.x, c.u.x), put(out + 3, a.u.y, b.u.y, c.u.y), put(out + 6, a.u.z, b.u.z, c.u.z);
  }

 private:
  struct Row {
    double x, y, z;
  };
  /// One of J m, and the same of J.
  struct Line {
    Row v, u;
  };

  static KINEMA_HOST_DEVICE double dot(const Row& p, const Row& q) { return p.x * q.x + p.y * q.y + p.z * q.z; }
  static KINEMA_HOST_DEVICE Row cross(const Row& p, const Row& q) {
    return {p.y * q.z - p.z * q.y, p.z * q.x - p.x * q.z, p.x * q.y - p.y * q.x};
  }
  static KINEMA_HOST_DEVICE Row mix(double s, const Row& p, double t, const Row& q) {
    return {s * p.x + t * q.x, s * p.y + t * q.y, s * p.z + t * q.z};
  }
  static KINEMA_HOST_DEVICE Row unit(const Row& p, const Row& otherwise) {
    return dot(p, p) > 1e-290 ? mix(1 / std::sqrt(dot(p, p)), p, 0, p) : otherwise;
  }

  /// Makes them orthogonal, with the longer first.
  static KINEMA_HOST_DEVICE void turn(Line& p, Line& q) {
    const double across = 2 * dot(p.v, q.v), excess = dot(p.v, p.v) - dot(q.v, q.v);
    const double far = std::sqrt(across * across + excess * excess) + std::abs(excess);
    const Row angle = unit(excess >= 0 ? Row{far, across, 0} : Row{across, far, 0}, {1, 0, 0});
    const Line first{mix(angle.x, p.v, angle.y, q.v), mix(angle.x, p.u, angle.y, q.u)};
    q = {mix(angle.x, q.v, -angle.y, p.v), mix(angle.x, q.u, -angle.y, p.u)};
    p = first;
  }
};

}  // namespace kinema::kernels
