// Rotations with their derivatives, for Gauss-Newton on any device. A step d changes a rotation R to R exp(d).
#pragma once

#include "engine/core/tensor.h"

namespace kinema::geometry {

/// Small matrices [..., rows, columns], laid out with a plane for each entry. Ops on them then run along the batch, and
/// not along rows of 3. The results of all these functions are planar.
Tensor planar(const Tensor& matrices);
Tensor planar_product(const Tensor& a, const Tensor& b);

/// [..., 3] to [..., 3, 3]: skew(a) b is the cross product of a and b.
Tensor skew(const Tensor& vectors);

struct TangentRotation {
  Tensor matrix;    ///< [..., 3, 3]
  Tensor jacobian;  ///< [..., 3, unknowns]: its step, for a small change of the unknowns
};

/// a^-1 b.
TangentRotation between(const TangentRotation& a, const TangentRotation& b);

/// [..., 3, unknowns + 1]: the Jacobian of the axis-angle vector, with that vector as a last column.
Tensor linearised_logarithm(const TangentRotation& rotation);

}  // namespace kinema::geometry
