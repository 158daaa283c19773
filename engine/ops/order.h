// Ops that follow the order of an axis, or put it in order.
#pragma once

#include "engine/core/tensor.h"

namespace kinema {

/// i64 0, 1, ..., count - 1, made on the device, so it may be inside a step.
Tensor iota(int64_t count, Device device);

/// Integers and bool give i64.
Tensor cumsum(const Tensor& x, int axis);
Tensor cumprod(const Tensor& x, int axis);

/// The positions along `axis` of its `count` first entries in sorted order. It is stable, and NaN is the largest.
Tensor argsort(const Tensor& x, int axis, int64_t count, bool descending);

/// For each of `values` [..., m], how many of the rising `sorted` [..., n] or [n] are below it, or with `right` not
/// above it.
Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool right = false);

}  // namespace kinema
