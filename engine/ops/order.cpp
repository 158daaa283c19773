#include "engine/ops/order.h"

#include <bit>
#include <cmath>

#include "engine/autograd/record.h"
#include "engine/core/launch.h"
#include "engine/ops/gather.h"
#include "engine/ops/index.h"
#include "engine/ops/math.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/rearrange.h"
#include "engine/ops/reduce.h"
#include "engine/ops/wide.h"
#include "kernels/line/line.h"

namespace kinema {
namespace {

/// In the wide type, and not recorded.
Tensor scan(const Tensor& x, int axis, bool multiplies) {
  const Dims lines = lines_along(at_least_1d(x), axis);
  const Tensor in = x.detach().to(wide_type(x.dtype())).contiguous();
  Tensor out = empty(x.shape(), in.dtype(), x.device());
  if (x.numel() > 0) launch(x.device(), kernels::Scan{out.viewed_as(lines), in.viewed_as(lines), multiplies});
  return out;
}

Tensor sums_from_the_end(const Tensor& x, int axis) { return flip(scan(flip(x, {axis}), axis, false), {axis}); }

Tensor rounded_like(const Tensor& x, const Tensor& totals) {
  return is_half(x.dtype()) ? totals.to(x.dtype()) : totals;
}

Picked picked(const Tensor& x, int axis, const Tensor& index, bool keepdim = true) {
  const Tensor values = gather(x, axis, index);
  return keepdim ? Picked{values, index} : Picked{values.squeeze(axis), index.squeeze(axis)};
}

int64_t length_of(const Tensor& x, int axis) { return x.rank() > 0 ? x.size(axis) : 1; }

}  // namespace

Tensor iota(int64_t count, Device device) {
  require(count >= 0, "iota: the count must not be negative, got ", count);
  Tensor out = empty({count}, DType::i64, device);
  if (count > 0) launch(device, kernels::Iota{out});
  return out;
}

Tensor cumsum(const Tensor& x, int axis) {
  return record("cumsum", rounded_like(x, scan(x, axis, false)), {x}, {},
                [axis](Backward& b) { b.give(0, sums_from_the_end(b.upstream(), axis)); });
}

Tensor cumprod(const Tensor& x, int axis) {
  return record("cumprod", rounded_like(x, scan(x, axis, true)), {x}, {x}, [axis](Backward& b) {
    // Before a line's first zero the products can be divided by x. At it they are those without it, and after it 0.
    const Tensor x = wide_real(b.saved(0)), is_zero = equal(x, 0), zeros_so_far = cumsum(is_zero, axis);
    const Tensor is_first = is_zero * equal(zeros_so_far, 1), is_before = equal(zeros_so_far, 0);
    const Tensor terms = b.upstream() * scan(where(is_first, 1, x), axis, true);
    b.give(0, where(is_before, sums_from_the_end(where(is_before, terms, 0), axis) / x,
                    where(is_first, sums_from_the_end(terms, axis), 0)));
  });
}

Tensor argsort(const Tensor& x, int axis, int64_t count, bool descending) {
  const Tensor rows = at_least_1d(x.detach()).movedim(axis, -1).to(wide_type(x.dtype())).contiguous();
  const int64_t n = rows.size(-1);
  require(count >= 0 && count <= n, "sort: cannot take ", count, " entries of axis ", axis, " of ", x);
  const Tensor order = empty(rows.shape().with(-1, count), DType::i64, x.device());
  if (order.numel() > 0) {
    const int64_t lines = rows.numel() / n;
    launch(x.device(), kernels::Argsort{order.viewed_as({lines, count}), rows.viewed_as({lines, n}), descending});
  }
  return x.rank() == 0 && count == 1 ? order.reshape({}) : order.movedim(-1, axis);
}

Tensor diff(const Tensor& x, int axis, int64_t times) {
  require(times >= 0 && x.rank() > 0, "diff: cannot take ", times, " differences of ", x);
  if (times == 0 || x.size(axis) == 0) return x.clone();
  Tensor y = x;
  for (int64_t n = x.size(axis) - 1; times > 0 && n >= 0; --times, --n) y = y.narrow(axis, 1, n) - y.narrow(axis, 0, n);
  return y;
}

Picked sort(const Tensor& x, int axis, bool descending) { return topk(x, axis, length_of(x, axis), descending); }

Picked topk(const Tensor& x, int axis, int64_t count, bool largest) {
  return picked(x, axis, argsort(x, axis, count, largest));
}

Picked max_along(const Tensor& x, int axis, bool keepdim) { return picked(x, axis, argmax(x, axis, true), keepdim); }
Picked min_along(const Tensor& x, int axis, bool keepdim) { return picked(x, axis, argmin(x, axis, true), keepdim); }

Picked median(const Tensor& x, int axis, bool keepdim) {
  const int64_t n = length_of(x, axis);
  require(n > 0, "median: axis ", axis, " of ", x, " is empty");
  const Tensor order = argsort(x, axis, n, false);
  if (x.rank() == 0) return picked(x, axis, order);
  const Tensor last = order.narrow(axis, -1, 1), largest = gather(x.detach(), axis, last);
  return picked(x, axis, where(equal(largest, largest), order.narrow(axis, (n - 1) / 2, 1), last), keepdim);
}

Tensor quantile(const Tensor& x, int axis, const Tensor& shares) {
  require(x.numel() > 0 && is_floating(x.dtype()) && shares.rank() == 1,
          "quantile: expected at least one float and a vector of shares, got ", x, " and ", shares);
  const Tensor rows = sort(at_least_1d(x).movedim(axis, -1), -1).values, largest = rows.narrow(-1, -1, 1);
  const Tensor places = shares * (rows.size(-1) - 1), below = floor(places.detach());
  const auto at = [&](const Tensor& place) { return index_select(rows, -1, place.to(DType::i64)); };
  return where(equal(largest, largest), lerp(at(below), at(ceil(places.detach())), places - below), NAN).movedim(-1, 0);
}

Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool right) {
  require(sorted.rank() == 1 || (sorted.rank() > 1 && values.rank() == sorted.rank() &&
                                 values.shape().with(-1, 0) == sorted.shape().with(-1, 0)),
          "searchsorted: expected a vector, or rows that fit those of ", values, ", got ", sorted);
  const Tensor wanted = sorted.rank() == 1 ? values.detach().flatten() : values.detach();
  const int64_t n = sorted.size(-1);
  Tensor count = zeros(wanted.shape(), DType::i64, common_device("searchsorted", {sorted, values}));
  for (auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(n))); step > 0; step /= 2) {
    const Tensor tried = minimum(count + step, n), last = gather(sorted.detach(), -1, tried - 1);
    count = where(right ? last > wanted : last >= wanted, count, tried);
  }
  return count.reshape(values.shape());
}

}  // namespace kinema
