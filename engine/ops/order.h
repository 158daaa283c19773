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

/// The differences of neighbours, taken `times` over.
Tensor diff(const Tensor& x, int axis, int64_t times = 1);

/// Entries of an axis, with their i64 positions.
struct Picked {
  Tensor values, indices;
};

/// In the order of `argsort`.
Picked sort(const Tensor& x, int axis, bool descending = false);
Picked topk(const Tensor& x, int axis, int64_t count, bool largest = true);

/// A NaN wins, and the gradient goes to the one entry. Of two middle ones, the median is the lower.
Picked max_along(const Tensor& x, int axis, bool keepdim = false);
Picked min_along(const Tensor& x, int axis, bool keepdim = false);
Picked median(const Tensor& x, int axis, bool keepdim = false);

/// [shares, the other axes...], by linear interpolation, for a vector of shares in [0, 1].
Tensor quantile(const Tensor& x, int axis, const Tensor& shares);

/// For each of `values` [..., m], how many of the rising `sorted` [..., n] or [n] are below it, or with `right` not
/// above it.
Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool right = false);

}  // namespace kinema
