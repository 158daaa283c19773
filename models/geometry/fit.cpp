#include "models/geometry/fit.h"

#include <array>
#include <bit>
#include <numeric>

#include "kernels/body/polar.h"

namespace kinema::geometry {
namespace {

Mat3 project(const Mat3& m, bool may_reflect) {
  auto numbers = std::bit_cast<std::array<double, 9>>(m);
  kernels::Polar::project(numbers.data(), numbers.data(), may_reflect);
  return std::bit_cast<Mat3>(numbers);
}

Vec3 centre(std::span<const Vec3> points) {
  return 1.0 / static_cast<double>(points.size()) * std::accumulate(points.begin(), points.end(), Vec3{});
}

}  // namespace

Mat3 nearest_orthogonal(const Mat3& m) { return project(m, true); }
Mat3 nearest_rotation(const Mat3& m) { return project(m, false); }

Similarity fit_similarity(std::span<const Vec3> from, std::span<const Vec3> to) {
  const Vec3 from_centre = centre(from), to_centre = centre(to);
  Mat3 covariance;
  double spread = 0;
  for (size_t i = 0; i < from.size(); ++i) {
    const Vec3 x = from[i] - from_centre;
    covariance = covariance + outer(to[i] - to_centre, x);
    spread += dot(x, x);
  }
  const Mat3 rotation = nearest_rotation(covariance);
  const double scale = dot(rotation, covariance) / spread;
  return {scale, {to_quaternion(rotation), to_centre - scale * (rotation * from_centre)}};
}

}  // namespace kinema::geometry
