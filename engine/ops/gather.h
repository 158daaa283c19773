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

/// A copy of x with the entries of `axis` that the vector `index` names taken from `values`, or set to the one `value`.
Tensor index_copy(const Tensor& x, int axis, const Tensor& index, const Tensor& values);
Tensor index_fill(const Tensor& x, int axis, const Tensor& index, const Tensor& value);

// Outside a compiled step, `index_fill` and these read the index on the host, to check it.

/// `gather`, where x and the index broadcast on the other axes, and a negative index counts from the end.
Tensor take_along(const Tensor& x, int axis, const Tensor& index);

/// i64 [..., classes]. A negative number of classes stands for one more than the highest.
Tensor one_hot(const Tensor& index, int64_t classes);

}  // namespace kinema
