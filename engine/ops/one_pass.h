// The ops' way to the kernels of kernels/one_pass. Internal.
#pragma once

#include "engine/core/tensor.h"
#include "kernels/one_pass/one_pass.h"

namespace kinema {

inline bool has_one_pass(const Tensor& x) {
  return x.device().kind == Device::Kind::cpu && x.dtype() == DType::f32 && x.numel() > 0;
}

/// Also asks that the lines along `axis` be dense rows, and no shorter than half a vector.
inline bool has_one_pass_along(const Tensor& x, int axis) {
  return has_one_pass(x) && x.rank() > 0 && x.wrap(axis) == x.rank() - 1 && x.size(-1) >= 8 && x.is_contiguous();
}

/// Also asks for [batch, channels, height, width], with channels for half a vector.
inline bool has_one_pass_over_images(const Tensor& x) { return has_one_pass(x) && x.rank() == 4 && x.size(1) >= 8; }

/// `softmax`, in one pass where x has one.
Tensor softmax_in_one_pass(const Tensor& x, int axis);

/// Of the last axis. Not recorded.
Tensor softmax_of_rows(const Tensor& x, bool is_log);

using ImageFilter = kernels::FilterImages::Filter;

/// To [batch, channels, sizes...], channels-last.
Tensor filter_images(const char* op, const Tensor& x, const Dims& sizes, const std::array<ImageFilter, 2>& filters);

}  // namespace kinema
