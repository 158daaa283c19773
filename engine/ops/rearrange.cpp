#include "engine/ops/rearrange.h"

#include <algorithm>

#include "engine/autograd/record.h"
#include "engine/core/launch.h"
#include "engine/core/layout.h"
#include "engine/ops/gather.h"
#include "engine/ops/index.h"
#include "engine/ops/one_pass.h"
#include "engine/ops/order.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/wide.h"

namespace kinema {
namespace {

/// `view` shows each element at most once, whatever the strides.
template <class View>
Tensor record_view(const char* op, const Tensor& x, const View& view) {
  return record(op, view(x), {x}, {}, [view](Backward& b) { view(b.accumulator(0)).add_(b.upstream()); });
}

Tensor reversed(const Tensor& x, int axis) {
  if (x.numel() == 0) return x;
  const Dims order = memory_order(x.shape(), x.strides());
  const Tensor dense = x.permute(order);
  const Dims lines = lines_along(dense, static_cast<int>(inverse_permutation(order)[axis]));
  if (has_one_pass(x) && lines[2] == 1) {
    const Tensor out = empty(dense.shape(), x.dtype(), x.device()), rows = dense.contiguous();
    launch(x.device(), kernels::ReverseRows{out.viewed_as(lines.slice(0, 2)), rows.viewed_as(lines.slice(0, 2))});
    return out.permute(inverse_permutation(order));
  }
  const Tensor backwards = lines[1] - 1 - iota(lines[1], x.device());
  constexpr int64_t kWideRow = 8;
  const Tensor moved = lines[2] >= kWideRow ? index_select(dense.reshape(lines), 1, backwards)
                                            : gather(dense.reshape(lines), 1, along(backwards, 1, 3).expand(lines));
  return moved.reshape(dense.shape()).permute(inverse_permutation(order));
}

Tensor with_constant_margins(const Tensor& x, const Dims& before, const Dims& after, double value) {
  Dims shape = x.shape();
  for (int i = -before.size(); i < 0; ++i) shape[i] += before[i] + after[i];
  const auto middle = [before, inner = x.shape()](Tensor whole) {
    for (int i = -before.size(); i < 0; ++i) whole = whole.narrow(i, before[i], inner[i]);
    return whole;
  };
  const Tensor out =
      empty_strided(shape, strides_in_order(shape, memory_order(x.shape(), x.strides())), x.dtype(), x.device());
  Tensor rest = out;
  for (int i = -before.size(); i < 0; ++i) {
    rest.narrow(i, 0, before[i]).fill_(value);
    rest.narrow(i, shape[i] - after[i], after[i]).fill_(value);
    rest = rest.narrow(i, before[i], x.size(i));
  }
  rest.copy_(x.detach());
  return record("pad", out, {x}, {}, [middle](Backward& b) { b.give(0, middle(b.upstream())); });
}

/// `width` entries to put before the first of an axis, or after its last.
Tensor margin(const Tensor& x, int axis, int64_t width, bool is_first, Border border) {
  const int64_t n = x.size(axis);
  require(border == Border::replicate ? n > 0 : width <= n - (border == Border::reflect ? 1 : 0), "pad: a margin of ",
          width, " is too wide for axis ", axis, " of ", x);
  if (border == Border::circular) return x.narrow(axis, is_first ? n - width : 0, width);
  if (border == Border::reflect) return flip(x.narrow(axis, is_first ? 1 : n - 1 - width, width), {axis});
  return x.narrow(axis, is_first ? 0 : n - 1, 1).expand(x.shape().with(axis, width));
}

Tensor triangle(const char* op, const Tensor& x, int64_t diagonal, bool is_lower) {
  require(x.rank() >= 2, op, ": expected matrices, got ", x);
  if (x.device().kind == Device::Kind::cpu && x.numel() > 0) {
    const Dims matrices{x.numel() / (x.size(-2) * x.size(-1)), x.size(-2), x.size(-1)};
    const Tensor out = empty(x.shape(), x.dtype(), x.device()), dense = x.detach().contiguous();
    launch(x.device(), kernels::Triangle{out.viewed_as(matrices), dense.viewed_as(matrices),
                                         std::clamp(diagonal, -x.size(-2), x.size(-1)), is_lower});
    return record(op, out, {x}, {}, [=](Backward& b) { b.give(0, triangle(op, b.upstream(), diagonal, is_lower)); });
  }
  const DType exact = x.size(-1) + x.size(-2) < 1 << 24 ? DType::f32 : DType::i64;  // floats compare in vectors
  const Tensor columns = iota(x.size(-1), x.device()).to(exact);
  const Tensor edge = (iota(x.size(-2), x.device()).unsqueeze(1) + diagonal).to(exact);
  return where(is_lower ? columns <= edge : columns >= edge, x, zeros({}, x.dtype(), x.device()));
}

}  // namespace

Tensor every(const Tensor& x, int axis, int64_t step) {
  require(step > 0, "a slice's step must be positive, got ", step);
  if (step == 1 || x.size(axis) <= 1) return x;
  return record_view("every", x, [axis, step = std::min(step, x.size(axis))](const Tensor& t) {
    return t.as_strided(t.shape().with(axis, ceil_div(t.size(axis), step)),
                        t.strides().with(axis, t.stride(axis) * step), t.offset());
  });
}

Tensor windows(const Tensor& x, int axis, int64_t size, int64_t step) {
  if (x.rank() == 0) return windows(at_least_1d(x), axis, size, step)[0];
  axis = x.wrap(axis);
  require(size >= 0 && size <= x.size(axis) && step > 0, "unfold: windows of ", size, " every ", step,
          " do not fit axis ", axis, " of ", x);
  const auto view = [=](const Tensor& t) {
    Dims shape = t.shape().with(axis, (t.size(axis) - size) / step + 1),
         strides = t.strides().with(axis, t.stride(axis) * step);
    shape.push_back(size);
    strides.push_back(t.stride(axis));
    return t.as_strided(shape, strides, t.offset());
  };
  return record("unfold", view(x), {x}, {}, [=](Backward& b) {
    const Tensor all = view(b.accumulator(0));
    for (int64_t first = 0; first < size; first += step) {  // so much of each window overlaps no other
      const int64_t length = std::min(step, size - first);
      all.narrow(-1, first, length).add_(b.upstream().narrow(-1, first, length));
    }
  });
}

Tensor diagonal(const Tensor& x, int64_t offset, int rows, int columns) {
  rows = x.wrap(rows);
  columns = x.wrap(columns);
  require(rows != columns, "diagonal: the two axes must differ, got ", rows, " twice");
  return record_view("diagonal", x, [=](const Tensor& t) {
    const int64_t row = std::max<int64_t>(-offset, 0), column = std::max<int64_t>(offset, 0);
    const int64_t length = std::max<int64_t>(std::min(t.size(rows) - row, t.size(columns) - column), 0);
    Dims shape = t.shape(), strides = t.strides();
    for (Dims* list : {&shape, &strides}) {
      list->erase(std::max(rows, columns));
      list->erase(std::min(rows, columns));
    }
    shape.push_back(length);
    strides.push_back(t.stride(rows) + t.stride(columns));
    return t.as_strided(shape, strides,
                        t.offset() + (length > 0 ? row * t.stride(rows) + column * t.stride(columns) : 0));
  });
}

Tensor pad(const Tensor& x, const Dims& before, const Dims& after, Border border, double value) {
  require(before.size() == after.size() && before.size() <= x.rank(), "pad: the margins ", before, " and ", after,
          " do not fit ", x);
  const auto cut = [&](const Tensor& t, int i) {
    const int64_t first = std::max<int64_t>(-before[i], 0), last = std::max<int64_t>(-after[i], 0);
    require(first + last <= t.size(i), "pad: the margins ", before, " and ", after, " cut more than there is of ", x);
    return t.narrow(i, first, t.size(i) - first - last);
  };
  Tensor y = x;
  Dims first = before, last = after;
  for (int i = -before.size(); i < 0; ++i) {
    first[i] = std::max<int64_t>(before[i], 0);
    last[i] = std::max<int64_t>(after[i], 0);
    if (border == Border::constant || border == Border::circular) y = cut(y, i);
    if (border == Border::constant) continue;
    y = cat({margin(y, i, first[i], true, border), y, margin(y, i, last[i], false, border)}, i);
    if (border != Border::circular) y = cut(y, i);
  }
  return border == Border::constant ? with_constant_margins(y, first, last, value) : y;
}

Tensor flip(const Tensor& x, const Dims& axes) {
  Tensor y = at_least_1d(x.detach());
  Dims seen;
  for (const int64_t axis : axes) {
    require(std::count(seen.begin(), seen.end(), y.wrap(axis)) == 0, "flip: the axes ", axes, " repeat one");
    seen.push_back(y.wrap(axis));
    y = reversed(y, y.wrap(axis));
  }
  return record("flip", (axes.empty() ? y.clone() : y).reshape(x.shape()), {x}, {},
                [axes](Backward& b) { b.give(0, flip(b.upstream(), axes)); });
}

Tensor roll(const Tensor& x, int axis, int64_t shift) {
  const int64_t n = x.size(axis), moved = n > 0 ? (shift % n + n) % n : 0;
  return cat({x.narrow(axis, n - moved, moved), x.narrow(axis, 0, n - moved)}, axis);
}

Tensor repeat(const Tensor& x, const Dims& counts) {
  require(counts.size() >= x.rank() && std::all_of(counts.begin(), counts.end(), [](int64_t n) { return n >= 0; }),
          "repeat: expected a count for each axis of ", x, ", got ", counts);
  Tensor y = x;
  while (y.rank() < counts.size()) y = y.unsqueeze(0);
  for (int axis = y.rank() - 1; axis >= 0; --axis) {
    if (counts[axis] == 1) continue;
    const Dims lines = lines_along(y, axis);
    const int64_t tile = lines[1] * lines[2];
    y = y.reshape({lines[0], 1, tile})
            .expand({lines[0], counts[axis], tile})
            .contiguous()
            .reshape(y.shape().with(axis, counts[axis] * lines[1]));
  }
  return y.storage() == x.storage() ? y.clone() : y;
}

Tensor repeat_interleave(const Tensor& x, int axis, int64_t count) {
  require(count >= 0, "repeat_interleave: the count must not be negative, got ", count);
  const Dims lines = lines_along(x, axis);
  return repeat(x.reshape({lines[0] * lines[1], 1, lines[2]}), {1, count, 1})
      .reshape(x.shape().with(axis, lines[1] * count));
}

Tensor tril(const Tensor& x, int64_t diagonal) { return triangle("tril", x, diagonal, /*is_lower=*/true); }
Tensor triu(const Tensor& x, int64_t diagonal) { return triangle("triu", x, diagonal, /*is_lower=*/false); }

Tensor diag_embed(const Tensor& x, int64_t diagonal) {
  const Tensor columns = pad(x, {std::max<int64_t>(diagonal, 0)}, {std::max<int64_t>(-diagonal, 0)}).unsqueeze(-2);
  const int64_t side = columns.size(-1);
  return where(eye(side, side, x.device(), diagonal), columns, zeros({}, x.dtype(), x.device()));
}

Tensor eye(int64_t rows, int64_t columns, Device device, int64_t offset) {
  return equal(iota(columns, device), iota(rows, device).unsqueeze(1) + offset);
}

}  // namespace kinema
