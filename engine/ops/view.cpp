// Tensor's views and differentiable copies.
#include <algorithm>

#include "engine/autograd/record.h"
#include "engine/core/layout.h"

namespace kinema {
namespace {

bool has_no_negative(const Dims& shape) {
  return std::all_of(shape.begin(), shape.end(), [](int64_t size) { return size >= 0; });
}

/// `wanted`, with a -1 worked out so that it holds `count` elements, if it can.
std::optional<Dims> resolved(const Dims& wanted, int64_t count) {
  Dims shape = wanted;
  if (auto* unknown = std::find(shape.begin(), shape.end(), -1); unknown != shape.end()) {
    *unknown = 1;
    const int64_t rest = shape.product();
    *unknown = rest > 0 ? count / rest : -1;
  }
  return shape.product() == count && has_no_negative(shape) ? std::optional(shape) : std::nullopt;
}

/// In PyTorch a single number answers to the axes 0 and -1, wherever it makes no difference.
bool is_axis_of_number(const Tensor& tensor, int axis) { return tensor.rank() == 0 && (axis == 0 || axis == -1); }

/// Broadcast axes and types are restored by `give`, so the gradient of these ops is the upstream one.
Tensor record_identity(const char* op, const Tensor& output, const Tensor& input) {
  return record(op, output, {input}, {}, [](Backward& b) { b.give(0, b.upstream()); });
}

Tensor copied_into(const char* op, const Tensor& destination, const Tensor& source) {
  destination.copy_(source);
  return record_identity(op, destination, source);
}

}  // namespace

Tensor Tensor::reshape(const Dims& wanted) const {
  const auto fitted = resolved(wanted, numel());
  require(defined() && fitted.has_value(), "reshape: cannot make ", wanted, " of ", *this);
  const Dims& shape = *fitted;
  if (shape == shape_) return *this;
  const auto strides = reshaped_strides(*this, shape);
  if (!strides) return contiguous().reshape(shape);
  return record("reshape", as_strided(shape, *strides, offset_), {*this}, {},
                [](Backward& b) { b.give(0, b.upstream().reshape(b.shape(0))); });
}

Tensor Tensor::flatten(int first, int last) const {
  if (is_axis_of_number(*this, first) && is_axis_of_number(*this, last)) return reshape({1});
  first = wrap(first);
  last = wrap(last);
  require(first <= last, "flatten: axis ", first, " comes after axis ", last);
  Dims shape = shape_.with(first, shape_.slice(first, last + 1).product());
  for (int axis = first; axis < last; ++axis) shape.erase(first + 1);
  return reshape(shape);
}

Tensor Tensor::unflatten(int axis, const Dims& sizes) const {
  axis = wrap(axis);
  const auto fitted = resolved(sizes, shape_[axis]);
  require(fitted.has_value(), "unflatten: cannot make ", sizes, " of axis ", axis, " of ", *this);
  Dims shape = shape_;
  shape.erase(axis);
  for (int64_t size : *fitted) shape.insert(axis++, size);
  return reshape(shape);
}

Tensor Tensor::permute(const Dims& wanted) const {
  Dims order, shape, strides;
  for (int64_t axis : wanted) {
    require(std::count(order.begin(), order.end(), wrap(axis)) == 0, "permute: ", wanted, " repeats an axis");
    order.push_back(wrap(axis));
    shape.push_back(shape_[axis]);
    strides.push_back(strides_[axis]);
  }
  require(order.size() == rank(), "permute: ", wanted, " does not name every axis of ", *this);
  return record("permute", as_strided(shape, strides, offset_), {*this}, {},
                [order](Backward& b) { b.give(0, b.upstream().permute(inverse_permutation(order))); });
}

Tensor Tensor::transpose(int a, int b) const {
  if (is_axis_of_number(*this, a) && is_axis_of_number(*this, b)) return *this;
  Dims order;
  for (int axis = 0; axis < rank(); ++axis) order.push_back(axis);
  std::swap(order[wrap(a)], order[wrap(b)]);
  return permute(order);
}

Tensor Tensor::movedim(int from, int to) const {
  if (is_axis_of_number(*this, from) && is_axis_of_number(*this, to)) return *this;
  Dims order;
  for (int axis = 0; axis < rank(); ++axis) {
    if (axis != wrap(from)) order.push_back(axis);
  }
  order.insert(wrap(to), wrap(from));
  return permute(order);
}

Tensor Tensor::unsqueeze(int axis) const {
  require(axis >= -rank() - 1 && axis <= rank(), "unsqueeze: there is no place ", axis, " in ", *this);
  Dims shape = shape_;
  shape.insert(axis < 0 ? axis + rank() + 1 : axis, 1);
  return reshape(shape);
}

Tensor Tensor::squeeze(int axis) const {
  return is_axis_of_number(*this, axis) || size(axis) != 1 ? *this : unflatten(axis, {});
}

Tensor Tensor::narrow(int axis, int64_t start, int64_t length) const {
  axis = wrap(axis);
  const int64_t first = start < 0 ? start + shape_[axis] : start;
  require(first >= 0 && length >= 0 && length <= shape_[axis] - first, "narrow: ", length, " entries from ", start,
          " do not fit axis ", axis, " of ", *this);
  if (length == shape_[axis]) return *this;
  return record("narrow", as_strided(shape_.with(axis, length), strides_, offset_ + first * strides_[axis]), {*this},
                {}, [=](Backward& b) { b.accumulator(0).narrow(axis, first, length).add_(b.upstream()); });
}

Tensor Tensor::select(int axis, int64_t index) const { return narrow(axis, index, 1).squeeze(axis); }

Tensor Tensor::expand(const Dims& wanted) const {
  Dims shape = wanted;
  for (int i = -1; i >= -std::min(rank(), shape.size()); --i) {
    if (shape[i] == -1) shape[i] = shape_[i];
  }
  if (shape == shape_) return *this;
  require(has_no_negative(shape) && shape.product() >= 0, "expand: cannot make ", wanted, " of ", *this);
  return record_identity("expand", as_strided(shape, broadcast_strides("expand", *this, shape), offset_), *this);
}

Tensor Tensor::to(DType dtype) const {
  return dtype == dtype_ ? *this : copied_into("to", empty_like(*this, dtype), *this);
}

Tensor Tensor::to(Device target) const {
  if (target == device()) return *this;
  const Tensor moved = empty_strided(shape_, strides_in_order(shape_, memory_order(shape_, strides_)), dtype_, target);
  moved.copy_(*this);
  return record("to", moved, {*this}, {}, [home = device()](Backward& b) { b.give(0, b.upstream().to(home)); });
}

Tensor Tensor::contiguous() const {
  if (!is_contiguous()) return copied_into("contiguous", empty(shape_, dtype_, device()), *this);
  Tensor same = *this;
  same.strides_ = contiguous_strides(shape_);  // axes of size 1 may have had any stride
  return same;
}

Tensor Tensor::clone() const { return copied_into("clone", empty_like(*this), *this); }

}  // namespace kinema
