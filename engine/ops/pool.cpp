#include "engine/ops/pool.h"

#include <algorithm>
#include <cmath>

#include "engine/autograd/record.h"
#include "engine/ops/conv.h"
#include "engine/ops/index.h"
#include "engine/ops/math.h"
#include "engine/ops/one_pass.h"
#include "engine/ops/order.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/rearrange.h"
#include "engine/ops/reduce.h"
#include "engine/ops/wide.h"

namespace kinema {
namespace {

/// A window's way along one axis.
struct Sweep {
  int axis;
  int64_t size, kernel, stride, before, dilation, count = 0, after = 0;

  /// What tap k of each window meets in the padded x.
  Tensor tap(const Tensor& x, int64_t k) const {
    return every(x.narrow(axis, k * dilation, (count - 1) * stride + 1), axis, stride);
  }
};

std::vector<Sweep> sweeps_of(const char* op, const Tensor& x, const Pooling& p) {
  const int axes = x.rank() - 2;
  require(axes > 0 && x.shape().slice(1, x.rank()).product() > 0 && p.kernel.size() == axes &&
              p.stride.size() == axes && p.padding.size() == axes && p.dilation.size() == axes,
          op, ": the kernel ", p.kernel, " and its stride, padding and dilation do not fit ", x);
  std::vector<Sweep> sweeps;
  for (int i = 0; i < axes; ++i) {
    Sweep s{i + 2, x.size(i + 2), p.kernel[i], p.stride[i], p.padding[i], p.dilation[i]};
    const int64_t span = (s.kernel - 1) * s.dilation + 1;
    const int64_t room = s.size + 2 * s.before - span + (p.ceil_mode ? s.stride - 1 : 0);
    require(std::min({s.kernel, s.stride, s.dilation}) > 0 && s.before >= 0 && 2 * s.before <= s.kernel && room >= 0,
            op, ": the kernel ", p.kernel, " with padding ", p.padding, ", at most half of it, does not fit ", x);
    s.count = std::min(room, s.size + s.before - 1) / s.stride + 1;
    if (!p.ceil_mode) s.count = room / s.stride + 1;
    s.after = std::max<int64_t>((s.count - 1) * s.stride + span - s.size - s.before, 0);
    sweeps.push_back(s);
  }
  return sweeps;
}

Dims list_of(const std::vector<Sweep>& sweeps, int64_t Sweep::*member) {
  Dims values;
  for (const Sweep& sweep : sweeps) values.push_back(sweep.*member);
  return values;
}

Tensor padded(const Tensor& x, const std::vector<Sweep>& sweeps, double value) {
  const Dims before = list_of(sweeps, &Sweep::before), after = list_of(sweeps, &Sweep::after);
  const Dims none = Dims::filled(before.size(), 0);
  return before == none && after == none ? x : pad(x, before, after, Border::constant, value);
}

Maxima tap_by_tap(const Tensor& x, const std::vector<Sweep>& sweeps) {
  const Dims sizes = list_of(sweeps, &Sweep::size);
  const Tensor values = padded(x, sweeps, -INFINITY);
  const Tensor positions =
      padded(iota(sizes.product(), x.device()).reshape(x.shape().with(0, 1).with(1, 1)), sweeps, -1);
  Maxima best;
  for (int64_t number = 0; number < list_of(sweeps, &Sweep::kernel).product(); ++number) {
    Maxima tap{values, positions};
    int64_t rest = number;
    for (auto sweep = sweeps.rbegin(); sweep != sweeps.rend(); rest /= sweep++->kernel)
      tap = {sweep->tap(tap.values, rest % sweep->kernel), sweep->tap(tap.positions, rest % sweep->kernel)};
    if (number == 0) best = {tap.values, tap.positions.expand(tap.values.shape())};
    const Tensor wins = (tap.values > best.values) + not_equal(tap.values, tap.values) + (best.positions < 0);
    best = {where(wins, tap.values, best.values), where(wins, tap.positions, best.positions)};
  }
  return best;
}

Tensor window_sums(const Tensor& x, const Sweep& sweep) {
  if (sweep.kernel == 1) return sweep.tap(x, 0);
  if (sweep.count == 1) return sum(x.narrow(sweep.axis, 0, sweep.kernel), {sweep.axis}, true);
  const Tensor in = x.detach(), sums = sweep.tap(in, 0) + sweep.tap(in, 1);
  for (int64_t k = 2; k < sweep.kernel; ++k) sums.add_(sweep.tap(in, k));
  return record("avg_pool", sums, {x}, {}, [sweep](Backward& b) {
    const Tensor dx = b.accumulator(0);
    for (int64_t k = 0; k < sweep.kernel; ++k) sweep.tap(dx, k).add_(b.upstream());
  });
}

Tensor adaptive(const char* op, Tensor x, const Dims& sizes, Tensor (*reduce)(const Tensor&, const Dims&, bool)) {
  require(!sizes.empty() && sizes.size() < x.rank(), op, ": the sizes ", sizes, " do not fit ", x);
  Dims axes;
  for (int i = -sizes.size(); i < 0; ++i) {
    require(sizes[i] > 0 && x.size(i) > 0, op, ": cannot pool ", x, " to ", sizes);
    axes.push_back(i);
  }
  if (sizes.product() == 1) return reduce(x, axes, true);
  for (int i = -sizes.size(); i < 0; ++i) {
    const int64_t from = x.size(i), to = sizes[i];
    if (from % to == 0) {
      x = reduce(x.unflatten(i, {to, from / to}), {i}, false);
      continue;
    }
    std::vector<Tensor> parts;
    for (int64_t j = 0; j < to; ++j)
      parts.push_back(reduce(x.narrow(i, j * from / to, ceil_div((j + 1) * from, to) - j * from / to), {i}, true));
    x = cat(parts, i);
  }
  return x;
}

}  // namespace

Maxima max_pool(const Tensor& x, const Pooling& pooling, bool wants_positions) {
  const std::vector<Sweep> sweeps = sweeps_of("max_pool", x, pooling);
  require(is_floating(x.dtype()), "max_pool: expected a floating-point tensor, got ", x);
  const bool is_fused = pooling.dilation.product() == 1 && pooling.kernel.product() <= 256 && x.dtype() != DType::f64;
  if (!is_fused) return tap_by_tap(x, sweeps);
  return {max_pool(x, pooling.kernel, {pooling.stride, pooling.padding, list_of(sweeps, &Sweep::after)}),
          wants_positions ? tap_by_tap(x.detach(), sweeps).positions : Tensor()};
}

Tensor avg_pool(const Tensor& x, const Pooling& pooling, bool counts_padding, int64_t divisor) {
  const std::vector<Sweep> sweeps = sweeps_of("avg_pool", x, pooling);
  require(is_floating(x.dtype()) && pooling.dilation.product() == 1, "avg_pool: expected floats and no dilation, got ",
          x, " and ", pooling.dilation);
  if (has_one_pass_over_images(x) && divisor == 0) {
    const auto box = [&](const Sweep& s) {
      return ImageFilter{ImageFilter::Kind::box, static_cast<double>(s.stride), static_cast<double>(-s.before),
                         s.kernel, counts_padding ? s.before : 0};
    };
    return filter_images("avg_pool", x, list_of(sweeps, &Sweep::count), {box(sweeps[0]), box(sweeps[1])});
  }
  Tensor sums = padded(wide_real(x), sweeps, 0);
  Tensor sizes = full({}, static_cast<double>(divisor != 0 ? divisor : 1), sums.dtype(), x.device());
  for (const Sweep& s : sweeps) {
    sums = window_sums(sums, s);
    if (divisor != 0) continue;
    const auto margin = static_cast<double>(counts_padding ? s.before : 0), end = static_cast<double>(s.size) + margin;
    const Tensor starts = iota(s.count, x.device()).to(sums.dtype()) * s.stride - s.before;
    sizes = sizes * along(clamp(starts + s.kernel, -margin, end) - clamp(starts, -margin, end), s.axis, x.rank());
  }
  return (sums / sizes).to(x.dtype());
}

Tensor adaptive_avg_pool(const Tensor& x, const Dims& sizes) {
  return in_wide_real(x, [&](const Tensor& wide) { return adaptive("adaptive_avg_pool", wide, sizes, mean); });
}

Tensor adaptive_max_pool(const Tensor& x, const Dims& sizes) { return adaptive("adaptive_max_pool", x, sizes, amax); }

}  // namespace kinema
