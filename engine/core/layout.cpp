#include "engine/core/layout.h"

#include <algorithm>

#include "engine/compiler/trace.h"
#include "engine/core/precision.h"
#include "engine/core/storage.h"

namespace kinema {

Dims memory_order(const Dims& shape, const Dims& strides) {
  // Axes of size 1 or stride 0 say nothing about the order, so they keep their places.
  const auto informative = [&](int64_t axis) { return shape[axis] > 1 && strides[axis] > 0; };
  Dims order;
  for (int axis = 0; axis < shape.size(); ++axis) order.push_back(axis);
  for (int i = 0; i < order.size(); ++i) {
    for (int j = i + 1; j < order.size() && informative(order[i]); ++j) {
      if (informative(order[j]) && strides[order[j]] > strides[order[i]]) std::swap(order[i], order[j]);
    }
  }
  return order;
}

Dims strides_in_order(const Dims& shape, const Dims& order) {
  Dims strides = shape;
  int64_t stride = 1;
  for (int i = order.size() - 1; i >= 0; --i) {
    strides[order[i]] = stride;
    stride *= std::max<int64_t>(shape[order[i]], 1);
  }
  return strides;
}

Dims channels_last_strides(const Dims& shape) {
  Dims order{0};
  for (int axis = 2; axis < shape.size(); ++axis) order.push_back(axis);
  order.push_back(1);
  return strides_in_order(shape, order);
}

Dims inverse_permutation(const Dims& order) {
  Dims inverse = order;
  for (int i = 0; i < order.size(); ++i) inverse[order[i]] = i;
  return inverse;
}

bool has_strides(const Tensor& tensor, const Dims& strides) {
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape()[axis] > 1 && tensor.strides()[axis] != strides[axis]) return tensor.numel() == 0;
  }
  return true;
}

bool is_dense(const Tensor& tensor) {
  return has_strides(tensor, strides_in_order(tensor.shape(), memory_order(tensor.shape(), tensor.strides())));
}

std::optional<Dims> reshaped_strides(const Tensor& tensor, const Dims& shape) {
  if (tensor.is_contiguous()) return contiguous_strides(shape);

  // Merge the old axes into runs that are evenly spaced in memory. New axes may split a run, but not span two.
  Dims run_sizes, run_strides;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t size = tensor.shape()[axis], stride = tensor.strides()[axis];
    if (size == 1) continue;
    if (!run_sizes.empty() && run_strides[-1] == size * stride) {
      run_sizes[-1] *= size;
      run_strides[-1] = stride;
    } else {
      run_sizes.push_back(size);
      run_strides.push_back(stride);
    }
  }
  Dims strides = shape;
  int run = run_sizes.size() - 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (run_sizes[run] == 1 && run > 0) --run;
    if (run_sizes[run] % shape[axis] != 0) return std::nullopt;
    strides[axis] = run_strides[run];
    run_sizes[run] /= shape[axis];
    run_strides[run] *= shape[axis];
  }
  return strides;
}

Dims broadcast_shapes(std::string_view op, const Dims& a, const Dims& b) {
  Dims shape = a.size() >= b.size() ? a : b;
  for (int i = -1; i >= -std::min(a.size(), b.size()); --i) {
    require(a[i] == b[i] || a[i] == 1 || b[i] == 1, op, ": shapes ", a, " and ", b, " do not broadcast");
    shape[i] = a[i] == 1 ? b[i] : a[i];
  }
  return shape;
}

Dims broadcast_strides(std::string_view op, const Tensor& tensor, const Dims& shape) {
  bool fits = tensor.rank() <= shape.size();
  Dims strides = Dims::filled(shape.size(), 0);
  for (int i = -1; fits && i >= -tensor.rank(); --i) {
    fits = tensor.shape()[i] == shape[i] || tensor.shape()[i] == 1;
    if (tensor.shape()[i] == shape[i]) strides[i] = tensor.strides()[i];
  }
  require(fits, op, ": shape ", tensor.shape(), " does not broadcast to ", shape);
  return strides;
}

Tensor empty_strided(const Dims& shape, const Dims& strides, DType dtype, Device device) {
  require(std::none_of(shape.begin(), shape.end(), [](int64_t size) { return size < 0; }), "the shape ", shape,
          " has a negative size");
  const int64_t count = shape.product();
  require<OutOfMemory>(count < int64_t{1} << 56, "a tensor of shape ", shape, " fits in no machine's memory");
  const int64_t bytes = count * size_of(dtype);
  compiler::Trace* trace = compiler::Trace::on(device);
  return {trace != nullptr ? trace->make_storage(bytes) : std::make_shared<Storage>(device, bytes), dtype, shape,
          strides, 0};
}

Tensor laid_out(const Tensor& tensor, const Dims& strides, DType dtype) {
  if (has_strides(tensor, strides)) {
    const Tensor same_layout = rounded(tensor, dtype);
    return same_layout.as_strided(tensor.shape(), strides, same_layout.offset());
  }
  Tensor copy = empty_strided(tensor.shape(), strides, dtype, tensor.device());
  copy.copy_(tensor);
  return copy;
}

}  // namespace kinema
