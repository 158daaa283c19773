// Ops whose results' shapes depend on values. They read those on the host, so they have no place inside a step.
#pragma once

#include "engine/core/tensor.h"

namespace kinema {

/// i64 [count, x's rank]: the positions of the elements that are not zero, in row-major order.
Tensor nonzero(const Tensor& x);

/// [count, the other axes...]: the entries at which a bool mask, whose shape starts that of x, holds.
Tensor masked_rows(const Tensor& x, const Tensor& mask);

// For these two, x and the mask broadcast.

Tensor masked_select(const Tensor& x, const Tensor& mask);
/// A copy of x with the first elements of `values` where the mask holds.
Tensor masked_scatter(const Tensor& x, const Tensor& mask, const Tensor& values);

struct Unique {
  Tensor values;   ///< rising
  Tensor inverse;  ///< i64 like x: the position of each element among them
  Tensor counts;
};

Unique unique(const Tensor& x);

}  // namespace kinema
