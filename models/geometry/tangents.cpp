#include "models/geometry/tangents.h"

#include <cmath>

#include "engine/ops/index.h"
#include "engine/ops/math.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/rearrange.h"

namespace kinema::geometry {

Tensor planar(const Tensor& matrices) {
  return matrices.movedim(-1, 0).movedim(-1, 0).contiguous().movedim(0, -1).movedim(0, -1);
}

Tensor planar_product(const Tensor& a, const Tensor& b) {
  require(a.rank() > 1 && b.rank() == a.rank() && a.size(-1) == b.size(-2), "cannot multiply ", a, " by ", b);
  const auto term = [&](int64_t k) {
    return a.select(-1, k).movedim(-1, 0).unsqueeze(1) * b.select(-2, k).movedim(-1, 0);
  };
  Tensor total = term(0);
  for (int64_t k = 1; k < a.size(-1); ++k) total = total + term(k);
  return total.movedim(0, -1).movedim(0, -1);
}

Tensor skew(const Tensor& vectors) {
  const Tensor x = vectors.select(-1, 0), y = vectors.select(-1, 1), z = vectors.select(-1, 2), zero = zeros_like(x);
  return stack({zero, -z, y, z, zero, -x, -y, x, zero}, 0).movedim(0, -1).unflatten(-1, {3, 3});
}

TangentRotation between(const TangentRotation& a, const TangentRotation& b) {
  const Tensor matrix = planar_product(a.matrix.transpose(-2, -1), b.matrix);
  return {matrix, b.jacobian - planar_product(matrix.transpose(-2, -1), a.jacobian)};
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
  const Tensor outer = eye(3, 3, k.device()) + 0.5 * k + second.unsqueeze(-1).unsqueeze(-1) * planar_product(k, k);
  return cat({planar_product(outer, rotation.jacobian), vector.unsqueeze(-1)}, -1);
}

}  // namespace kinema::geometry
