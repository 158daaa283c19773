#include "engine/ops/gather.h"

#include "engine/autograd/record.h"
#include "engine/core/launch.h"
#include "engine/core/layout.h"
#include "engine/core/storage.h"
#include "engine/ops/bounds.h"
#include "engine/ops/index.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/wide.h"
#include "kernels/line/line.h"

namespace kinema {
namespace {

/// The corner of x that has the index's sizes, on all axes but `spared`.
Tensor corner(const char* op, const Tensor& x, const Tensor& index, int spared = -1) {
  require(index.dtype() == DType::i64 && index.rank() == x.rank(), op, ": expected an i64 index with the axes of ", x,
          ", got ", index);
  Tensor part = x;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis == spared) continue;
    require(index.size(axis) <= x.size(axis), op, ": the index ", index, " is larger than ", x, " on axis ", axis);
    part = part.narrow(axis, 0, index.size(axis));
  }
  return part;
}

Tensor scattered(const char* op, const Tensor& x, int axis, const Tensor& given_index, const Tensor& given_values,
                 bool adds) {
  if (x.rank() == 0) return scattered(op, at_least_1d(x), axis, given_index, given_values, adds).reshape({});
  axis = x.wrap(axis);
  if (given_index.numel() == 0) return x.clone();
  require(given_values.dtype() == x.dtype(), op, ": the values ", given_values, " must have the type of ", x);
  const Tensor index = at_least_1d(given_index), values = corner(op, at_least_1d(given_values), index);
  const Device device = common_device(op, {x, index, values});
  const Tensor out = empty(x.shape(), wide_type(x.dtype()), device);
  out.copy_(x.detach());
  const Tensor reached = corner(op, out, index, axis), table = reached.contiguous();
  require(table.numel() > 0, op, ": cannot write into the empty ", x);
  const Dims lines = lines_along(index, axis);
  const Tensor list = values.detach().to(out.dtype()).contiguous();
  launch(device, kernels::ScatterElements{table.viewed_as(lines_along(table, axis)), list.viewed_as(lines),
                                          index.reshape(lines), adds});
  if (table.storage() != out.storage()) reached.copy_(table);

  return record(op, out.to(x.dtype()), {x, values}, {index}, [=](Backward& b) {
    const Tensor &g = b.upstream(), &at = b.saved(0);
    if (b.needs(0)) b.give(0, adds ? g : scatter(g, axis, at, zeros({}, g.dtype(), device).expand(at.shape())));
    if (b.needs(1)) b.give(1, gather(g, axis, at));
  });
}

}  // namespace

Tensor gather(const Tensor& x, int axis, const Tensor& index) {
  if (x.rank() == 0 || index.rank() == 0)
    return gather(at_least_1d(x), axis, at_least_1d(index)).reshape(index.shape());
  axis = x.wrap(axis);
  const Device device = common_device("gather", {x, index});
  const Tensor out = empty(index.shape(), x.dtype(), device);
  if (index.numel() == 0) return record("gather", out, {x}, {}, [](Backward& b) { b.accumulator(0); });
  const Tensor part = corner("gather", x, index, axis), table = part.detach().contiguous();
  require(table.numel() > 0, "gather: cannot pick from the empty ", x);
  const Dims lines = lines_along(index, axis);
  launch(device, kernels::GatherElements{out.viewed_as(lines), table.viewed_as(lines_along(table, axis)),
                                         index.reshape(lines)});
  return record("gather", out, {part}, {index}, [=](Backward& b) {
    b.give(0, scatter_add(zeros({}, b.dtype(0), device).expand(b.shape(0)), axis, b.saved(0), b.upstream()));
  });
}

Tensor scatter(const Tensor& x, int axis, const Tensor& index, const Tensor& values) {
  return scattered("scatter", x, axis, index, values, /*adds=*/false);
}

Tensor scatter_add(const Tensor& x, int axis, const Tensor& index, const Tensor& values) {
  return scattered("scatter_add", x, axis, index, values, /*adds=*/true);
}

Tensor index_add(const Tensor& x, int axis, const Tensor& index, const Tensor& values) {
  if (x.rank() == 0) return index_add(at_least_1d(x), axis, index, at_least_1d(values)).reshape({});
  axis = x.wrap(axis);
  require(index.rank() <= 1 && values.shape() == x.shape().with(axis, index.numel()), "index_add: ", values,
          " and the index ", index, " do not fit axis ", axis, " of ", x);
  if (!is_floating(x.dtype())) return scatter_add(x, axis, along(index, axis, x.rank()).expand(values.shape()), values);
  const Dims lines = lines_along(values, axis);
  const Tensor sums = segment_sum(values.reshape(lines), index.flatten().expand(lines.slice(0, 2)), x.size(axis)).sums;
  return (x + sums.reshape(x.shape())).to(x.dtype());
}

Tensor index_copy(const Tensor& x, int axis, const Tensor& index, const Tensor& values) {
  if (x.rank() == 0) return index_copy(at_least_1d(x), axis, index, values).reshape({});
  axis = x.wrap(axis);
  const Dims shape = x.shape().with(axis, index.numel());
  require(index.rank() <= 1 && at_least_1d(values).shape() == shape, "index_copy: ", values, " and the index ", index,
          " do not fit axis ", axis, " of ", x);
  return scatter(x, axis, along(index, axis, x.rank()).expand(shape), values);
}

Tensor index_fill(const Tensor& x, int axis, const Tensor& index, const Tensor& value) {
  if (x.rank() == 0) return index_fill(at_least_1d(x), axis, index, value).reshape({});
  axis = x.wrap(axis);
  require(index.rank() <= 1 && value.rank() == 0, "index_fill: expected a vector of indices and one value, got ", index,
          " and ", value);
  const Tensor is_named =
      index_copy(zeros({x.size(axis)}, DType::boolean, x.device()), 0, from_front(index, x.size(axis)),
                 ones({index.numel()}, DType::boolean, x.device()));
  return where(along(is_named, axis, x.rank()), value.to(x.dtype()).to(x.device()), x);
}

Tensor take_along(const Tensor& x, int axis, const Tensor& index) {
  require(x.rank() == index.rank(), "take_along: expected an index with the axes of ", x, ", got ", index);
  const int64_t size = x.size(axis);
  const Dims shape = broadcast_shapes("take_along", x.shape().with(axis, 1), index.shape());
  return gather(x.expand(shape.with(axis, size)), axis, from_front(index, size).expand(shape));
}

Tensor one_hot(const Tensor& index, int64_t classes) {
  require(index.dtype() == DType::i64, "one_hot: expected i64 classes, got ", index);
  require(classes >= 0 || index.numel() > 0, "one_hot: cannot tell the number of classes from the empty ", index);
  if (classes < 0 || may_look_at(index)) {
    const Bounds bounds = bounds_of(index);
    if (classes < 0 && bounds.highest < INT64_MAX) classes = bounds.highest + 1;
    require(bounds.are_within(0, classes), "one_hot: a class is outside [0, ", classes, ")");
  }
  Dims shape = index.shape();
  shape.push_back(classes);
  Tensor out = zeros(shape, DType::i64, index.device());
  if (out.numel() == 0) return out;
  const Dims each{index.numel(), 1, 1};
  const Tensor marks = ones(each, DType::i64, index.device());
  launch(out.device(), kernels::ScatterElements{out.viewed_as(each.with(1, classes)), marks, index.reshape(each)});
  return out;
}

}  // namespace kinema
