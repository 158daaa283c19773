#include "models/geometry/least_squares.h"

#include "engine/ops/algebra.h"
#include "engine/ops/matmul.h"
#include "engine/ops/pointwise.h"

namespace kinema::geometry {

NormalEquations NormalEquations::of(const Tensor& linearised) {
  const int64_t window = linearised.size(-1) - 1;
  const Tensor gram = matmul(linearised.transpose(-2, -1), linearised).narrow(-2, 0, window);
  return {gram.narrow(-1, 0, window), gram.select(-1, window)};
}

Tensor NormalEquations::solve(int64_t unknowns, const Tensor& damping) const {
  const int64_t frames = matrices.size(1), before_the_start = matrices.size(2) - unknowns;
  const Tensor step = frontal_solve(matrices, -gradients, unknowns, damping);
  return step.narrow(1, before_the_start, frames * unknowns).unflatten(1, {frames, unknowns});
}

}  // namespace kinema::geometry
