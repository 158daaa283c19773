// Linear algebra beyond the matrix product.
#pragma once

#include <string_view>

#include "engine/core/tensor.h"

namespace kinema {

/// As NumPy's, with `...` and broadcasting. Operands are contracted from left to right, each by one matmul.
Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands);

/// Along an axis of size 3. The others broadcast.
Tensor cross(const Tensor& a, const Tensor& b, int axis = -1);

/// Solves banded systems. Each is `damping` [systems] times the identity, plus the sum of symmetric `blocks` [systems,
/// count, width, width] of which number t starts at row and column t * stride. Its right side is the same sum of
/// `vectors` [systems, count, width]. One that is not positive definite gives NaN. In f32, and not recorded.
Tensor frontal_solve(const Tensor& blocks, const Tensor& vectors, int64_t stride, const Tensor& damping);

// These are for batches of small matrices [..., n, n]: they eliminate a column at a time, with partial pivoting, in
// plain ops. A singular matrix has an inverse that is not finite.

Tensor inverse(const Tensor& matrices);
Tensor determinant(const Tensor& matrices);

}  // namespace kinema
