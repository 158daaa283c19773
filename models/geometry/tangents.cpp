#include "models/geometry/tangents.h"

#include "engine/ops/index.h"
#include "engine/ops/math.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/rearrange.h"
#include "models/geometry/tensors.h"

namespace kinema::geometry {

Tensor skew(const Tensor& vectors) {
  const Tensor x = vectors.select(-1, 0), y = vectors.select(-1, 1), z = vectors.select(-1, 2), zero = zeros_like(x);
  return stack({zero, -z, y, z, zero, -x, -y, x, zero}, 0).movedim(0, -1).unflatten(-1, {3, 3});
}

TangentRotation between(const TangentRotation& a, const TangentRotation& b) {
  const Tensor matrix = small_product(a.matrix.transpose(-2, -1), b.matrix);
  return {matrix, b.jacobian - small_product(matrix.transpose(-2, -1), a.jacobian)};
}

Tensor linearised_logarithm(const TangentRotation& rotation) {
  const auto m = [&](int row, int column) { return rotation.matrix.select(-2, row).select(-1, column); };
  // Twice the angle's sine along the axis, and twice its cosine.
  const Tensor x = m(2, 1) - m(1, 2), y = m(0, 2) - m(2, 0), z = m(1, 0) - m(0, 1);
  const Tensor sine = clamp(sqrt(x * x + y * y + z * z), 1e-12, INFINITY), cosine = m(0, 0) + m(1, 1) + m(2, 2) - 1;
  const Tensor angle = atan2(sine, cosine), vector = (stack({x, y, z}, 0) * (angle / sine)).movedim(0, -1);

  // The inverse of the exponential's right Jacobian (Chirikjian, "Stochastic Models, Information Theory, and Lie
  // Groups", 2012).
  const Tensor half = angle / 2, k = skew(vector);
  const Tensor second = where(angle < 0.1, 1.0 / 12, (1 - half * cos(half) / sin(half)) / (angle * angle));
  const Tensor outer = eye(3, 3, k.device()) + 0.5 * k + second.unsqueeze(-1).unsqueeze(-1) * small_product(k, k);
  return cat({small_product(outer, rotation.jacobian), vector.unsqueeze(-1)}, -1);
}

}  // namespace kinema::geometry
