// Reading and writing single elements by index, as torch.gather and torch.scatter do. An index is i64, has the axes of
// x, and is no larger than x on any but `axis`.
#pragma once

#include "engine/core/tensor.h"

namespace kinema {

Tensor gather(const Tensor& x, int axis, const Tensor& index);

/// A copy of x with `values` written at the index, or added there. Those that share a place arrive in their order.
Tensor scatter(const Tensor& x, int axis, const Tensor& index, const Tensor& values);
Tensor scatter_add(const Tensor& x, int axis, const Tensor& index, const Tensor& values);

/// x plus the entries of `values` along `axis`, each at the place that the vector `index` gives it.
Tensor index_add(const Tensor& x, int axis, const Tensor& index, const Tensor& values);

}  // namespace kinema
