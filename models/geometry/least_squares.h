// Least squares over sequences, where the residuals of a frame involve only the unknowns of the last few frames.
#pragma once

#include "engine/core/tensor.h"

namespace kinema::geometry {

/// Each frame's share of the normal equations, over the window of unknowns that ends with its own.
struct NormalEquations {
  Tensor matrices;   ///< [sequences, frames, window, window]: J^T J
  Tensor gradients;  ///< [sequences, frames, window]: J^T r

  /// From [sequences, frames, residuals, window + 1]: the Jacobian J, with the residuals r as a last column.
  static NormalEquations of(const Tensor& linearised);

  /// The step [sequences, frames, unknowns] that minimises |r + J step|^2 + damping |step|^2, exactly and in time that
  /// is linear in the frames. `damping` is [sequences]. It is NaN where the problem is singular.
  Tensor solve(int64_t unknowns, const Tensor& damping) const;
};

}  // namespace kinema::geometry
