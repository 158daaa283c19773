// What the reference cases cannot show: rotations that are proper.
#include <gtest/gtest.h>

#include "engine/core/random.h"
#include "engine/ops/pointwise.h"
#include "models/geometry/fit.h"
#include "models/geometry/tensors.h"

namespace kinema::testing {
namespace {

using namespace geometry;

TEST(Rotations, ConvertBothWaysOnEveryBranch) {
  for (const Vec3& angle : {Vec3{3, 0.2, 0}, {0.1, -3, 0.3}, {0, 0.4, 3.1}, {0.3, 0.2, -0.1}, {1e-4, 0, 2e-4}, {}})
    EXPECT_LT(norm(to_axis_angle(to_quaternion(to_matrix(from_axis_angle(angle)))) - angle), 1e-12);
  for (const Vec3& to : {Vec3{0, 1, 0}, {-1, 0, 0}, {1, 0, 0}})
    EXPECT_LT(norm(rotation_between({2, 0, 0}, to) * Vec3{1, 0, 0} - to), 1e-12);
}

TEST(Rotations, TheNearestRotationIsNeverAReflection) {
  const Mat3 m{{3, 0, 0}, {0, -2, 0}, {0, 0, 1}};
  EXPECT_NEAR(dot(nearest_orthogonal(m), {{1, 0, 0}, {0, -1, 0}, {0, 0, 1}}), 3, 1e-12);
  EXPECT_NEAR(dot(nearest_rotation(m), {{1, 0, 0}, {0, -1, 0}, {0, 0, -1}}), 3, 1e-12);
}

TEST(Rotations, TheNearestOrthogonalMatrixLeavesASymmetricOne) {
  const RandomScope draws(0, 0, {});
  std::vector<Mat3> matrices = unpack<Mat3>(random_normal("matrices", {200, 3, 3}));
  matrices.insert(matrices.end(),
                  {outer({1, 2, 3}, {0, 0, 2}), outer({1, 2, 3}, {3, 1, 2}) + outer({0, 1, 0}, {1, 0, 0}), {}});
  for (const Mat3& m : matrices) {
    const Mat3 q = nearest_orthogonal(m), rest = m * transposed(q);
    const Mat3 unorthogonal = q * transposed(q) - kIdentity, asymmetry = rest - transposed(rest);
    EXPECT_LT(dot(unorthogonal, unorthogonal) + dot(asymmetry, asymmetry), 1e-24);
    EXPECT_GE(std::min({rest.x.x, rest.y.y, rest.z.z, dot(rest.x, cross(rest.y, rest.z))}), -1e-12);
  }
}

}  // namespace
}  // namespace kinema::testing
