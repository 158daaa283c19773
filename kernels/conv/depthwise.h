// Convolution of each channel with a filter of its own: two axes, odd sizes, and padding that keeps the size. With a
// stride, the result has only the rows and columns that are multiples of it. Memory-bound.
//
// Activations are dense [n, h, w, channels] of f32, bf16 or f16, and filters dense f32 [kh, kw, channels].
#pragma once

#include <array>

#include "kernels/common/view.h"

namespace kinema::kernels {

using DepthwiseStride = std::array<int, 2>;
inline constexpr DepthwiseStride kUnitStride{1, 1};

inline double depthwise_flops(const View& y, const View& filter) {
  return 2.0 * static_cast<double>(y.numel() * filter.size(0) * filter.size(1));
}

/// y = x * filter + bias + addend
struct Depthwise {
  static constexpr std::string_view kName = "depthwise";
  View y, x, filter;
  View bias;              ///< f32 [channels], optional
  View addend;            ///< like y, optional; may be `y`
  bool reversed = false;  ///< the adjoint, which gives the gradient of x
  DepthwiseStride stride = kUnitStride;

  void operands(auto& use) { use.writes(y).reads(x, filter, bias, addend); }
  double flops() const { return depthwise_flops(reversed ? x : y, filter); }
  int64_t bytes() const { return bytes_in(y, x, filter, bias, addend); }
};

struct DepthwiseFilterGradient {
  static constexpr std::string_view kName = "depthwise_filter_gradient";
  View dfilter, x, dy;
  DepthwiseStride stride = kUnitStride;

  void operands(auto& use) { use.writes(dfilter).reads(x, dy); }
  double flops() const { return depthwise_flops(dy, dfilter); }
  int64_t bytes() const { return bytes_in(dfilter, x, dy); }
};

}  // namespace kinema::kernels
