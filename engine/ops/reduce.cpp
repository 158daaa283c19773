#include "engine/ops/reduce.h"

#include <bitset>
#include <cmath>

#include "engine/autograd/record.h"
#include "engine/core/launch.h"
#include "engine/core/layout.h"
#include "engine/core/precision.h"
#include "engine/ops/pointwise.h"
#include "kernels/reduce/reduce.h"

namespace kinema {
namespace {

using kernels::Reduction;
using AxisSet = std::bitset<Dims::kMax>;

AxisSet axis_set(const Tensor& x, const Dims& axes) {
  AxisSet set;
  for (int64_t given : axes) {
    const int axis = x.rank() == 0 && (given == 0 || given == -1) ? 0 : x.wrap(given);  // as in PyTorch
    require(!set[axis], "a reduction's axes ", axes, " repeat one");
    set.set(axis);
  }
  return axes.empty() ? ~set : set;
}

/// Reduces `axes` to size 1. The kernel takes one run of axes that are neighbours in memory, so a channels-last
/// tensor is not copied, and axes that lie apart take a pass each.
Tensor reduce(Reduction kind, const Tensor& input, AxisSet axes, DType dtype, double scale = 1) {
  const Dims order = memory_order(input.shape(), input.strides());
  Tensor x = input.detach().permute(order).contiguous();
  const bool is_sum = kind == Reduction::sum || kind == Reduction::sum_of_squares;
  const auto reduced = [&](int i) { return axes[order[i]] && x.size(i) != 1; };
  const auto kept = [&](int i) { return !axes[order[i]] && x.size(i) != 1; };

  for (bool done = false; !done;) {
    int end = x.rank();
    while (end > 0 && !reduced(end - 1)) --end;
    int begin = end;
    while (begin > 0 && !kept(begin - 1)) --begin;
    done = true;
    for (int i = 0; i < begin; ++i) done = done && !reduced(i);

    Dims shape = x.shape();
    std::fill(shape.begin() + begin, shape.begin() + end, 1);
    const int64_t outer = shape.slice(0, begin).product(), inner = shape.slice(end, x.rank()).product();
    const int64_t n = x.shape().slice(begin, end).product();
    const Tensor out = empty(shape, done || !is_floating(dtype) ? dtype : promote(dtype, DType::f32), x.device());
    if (n == 0) {
      require(is_sum, "cannot take an extreme over an empty axis of ", input);
      out.fill_(0 * scale);
    } else if (out.numel() > 0) {
      launch(x.device(),
             kernels::Reduce{kind, out.reshape({outer, inner}), x.reshape({outer, n, inner}), done ? scale : 1});
    }
    x = out;
    if (is_sum) kind = Reduction::sum;
  }
  return x.permute(inverse_permutation(order));
}

Tensor drop_axes(const Tensor& kept, AxisSet axes, bool keepdim) {
  if (keepdim) return kept;
  Dims shape;
  for (int axis = 0; axis < kept.rank(); ++axis) {
    if (!axes[axis]) shape.push_back(kept.size(axis));
  }
  return kept.reshape(shape);
}

Tensor scaled_sum(const char* op, const Tensor& x, AxisSet axes, double scale, bool keepdim) {
  const Tensor out = reduce(Reduction::sum, x, axes, is_floating(x.dtype()) ? x.dtype() : DType::i64, scale);
  const auto backward = [scale](Backward& b) {
    b.give(0, (scale == 1 ? b.upstream() : b.upstream() * scale).expand(b.shape(0)));
  };
  return drop_axes(record(op, out, {x}, {}, backward), axes, keepdim);
}

Tensor extreme(const char* op, Reduction kind, const Tensor& x, const Dims& axes, bool keepdim) {
  const AxisSet set = axis_set(x, axes);
  const Tensor out = reduce(kind, x, set, x.dtype());
  const auto backward = [set](Backward& b) {
    const Tensor winners = equal(b.saved(0), b.saved(1));
    b.give(0, where(winners, b.upstream() / reduce(Reduction::sum, winners, set, DType::i64), 0));
  };
  return drop_axes(record(op, out, {x}, {x, out}, backward), set, keepdim);
}

Tensor position_of(Reduction kind, const Tensor& x, int axis, bool keepdim) {
  const AxisSet set = axis_set(x, {axis});
  return drop_axes(reduce(kind, x, set, DType::i64), set, keepdim);
}

/// What to subtract from logits so that their exponentials cannot overflow.
Tensor largest_of(const Tensor& x, int axis) {
  return x.numel() > 0 ? amax(x.detach(), {axis}, true) : sum(x.detach(), {axis}, true);
}

/// Exponentials are summed in f32 or more, and rounded once.
Tensor widened(const Tensor& x) { return x.to(promote(x.dtype(), DType::f32)); }
Tensor rounded_like(const Tensor& x, const Tensor& result) {
  return is_half(x.dtype()) ? result.to(x.dtype()) : result;
}

}  // namespace

Tensor sum(const Tensor& x, const Dims& axes, bool keepdim) {
  return scaled_sum("sum", x, axis_set(x, axes), 1, keepdim);
}

Tensor mean(const Tensor& x, const Dims& axes, bool keepdim) {
  require(is_floating(x.dtype()), "mean: expected a floating-point tensor, got ", x);
  const AxisSet set = axis_set(x, axes);
  double count = 1;
  for (int axis = 0; axis < x.rank(); ++axis) count *= set[axis] ? static_cast<double>(x.size(axis)) : 1;
  return scaled_sum("mean", x, set, 1 / count, keepdim);
}

Tensor sum_of_squares(const Tensor& x, const Dims& axes, bool keepdim) {
  require(is_floating(x.dtype()), "sum_of_squares: expected a floating-point tensor, got ", x);
  const AxisSet set = axis_set(x, axes);
  const Tensor out = reduce(Reduction::sum_of_squares, x, set, promote(x.dtype(), DType::f32));
  const auto backward = [](Backward& b) { b.give(0, b.saved(0) * (2 * b.upstream())); };
  return drop_axes(record("sum_of_squares", out, {x}, {x}, backward), set, keepdim);
}

Tensor amax(const Tensor& x, const Dims& axes, bool keepdim) {
  return extreme("amax", Reduction::max, x, axes, keepdim);
}
Tensor amin(const Tensor& x, const Dims& axes, bool keepdim) {
  return extreme("amin", Reduction::min, x, axes, keepdim);
}
Tensor argmax(const Tensor& x, int axis, bool keepdim) { return position_of(Reduction::argmax, x, axis, keepdim); }
Tensor argmin(const Tensor& x, int axis, bool keepdim) { return position_of(Reduction::argmin, x, axis, keepdim); }

Tensor logsumexp(const Tensor& x, int axis, bool keepdim) {
  const Tensor wide = widened(x), largest = largest_of(wide, axis), shift = where(isfinite(largest), largest, 0);
  return drop_axes(rounded_like(x, log(sum(exp(wide - shift), {axis}, true)) + shift), axis_set(x, {axis}), keepdim);
}

Tensor softmax(const Tensor& x, int axis) {
  const Tensor wide = widened(x), weights = exp(wide - largest_of(wide, axis));
  return rounded_like(x, weights / sum(weights, {axis}, true));
}

Tensor sum_to(const Tensor& x, const Dims& shape, DType dtype) {
  require<Error>(shape.size() <= x.rank() && broadcast_shapes("sum_to", shape, x.shape()) == x.shape(),
                 "sum_to: ", shape, " does not broadcast to ", x.shape());
  AxisSet axes;
  for (int i = -1; i >= -x.rank(); --i) axes[x.wrap(i)] = i < -shape.size() || shape[i] == 1;
  return (x.numel() == shape.product() ? x.detach().to(dtype) : reduce(Reduction::sum, x, axes, dtype)).reshape(shape);
}

}  // namespace kinema
