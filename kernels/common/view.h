#pragma once

#include "kernels/common/dims.h"
#include "kernels/common/dtype.h"

namespace kinema::kernels {

/// Borrowed memory, as kernels see it. Strides count elements and are never negative.
///
/// Unless a contract says otherwise, a view is dense and row-major, has at least one element, and is aligned only to
/// its element type: a kernel checks alignment before it takes a wide path. A default view is an absent operand.
struct View {
  void* data = nullptr;
  DType dtype = DType::f32;
  Dims sizes;
  Dims strides;

  explicit operator bool() const { return data != nullptr; }
  int64_t size(int axis) const { return sizes[axis]; }
  int64_t stride(int axis) const { return strides[axis]; }
  int64_t numel() const { return sizes.product(); }

  /// Of its distinct elements; 0 if it is absent.
  int64_t bytes() const {
    int64_t count = data != nullptr || !sizes.empty() ? size_of(dtype) : 0;
    for (int axis = 0; axis < sizes.size(); ++axis) count *= strides[axis] != 0 ? sizes[axis] : 1;
    return count;
  }

  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
};

template <class... Operands>
int64_t bytes_in(const Operands&... operands) {
  return (operands.bytes() + ...);
}

inline View dense_view(void* data, DType dtype, const Dims& sizes) {
  return {data, dtype, sizes, contiguous_strides(sizes)};
}

}  // namespace kinema::kernels
