// Convolution of each channel with a filter of its own: two axes, stride 1, odd sizes, and padding that keeps the size.
// Memory-bound.
//
// Activations are dense [n, h, w, channels] of f32, bf16 or f16, and filters dense f32 [kh, kw, channels].
#pragma once

#include "kernels/common/view.h"

namespace kinema::kernels {

inline double depthwise_flops(const View& y, const View& filter) {
  return 2.0 * static_cast<double>(y.numel() * filter.size(0) * filter.size(1));
}

/// y = x * filter + bias + addend
struct Depthwise {
  static constexpr std::string_view kName = "depthwise";
  View y, x, filter;
  View bias;              ///< f32 [channels], optional
  View addend;            ///< like y, optional; may be `y`
  bool reversed = false;  ///< takes the taps backwards, which gives the gradient of x

  void operands(auto& use) { use.writes(y).reads(x, filter, bias, addend); }
  double flops() const { return depthwise_flops(y, filter); }
  int64_t bytes() const { return bytes_in(y, x, filter, bias, addend); }
};

struct DepthwiseFilterGradient {
  static constexpr std::string_view kName = "depthwise_filter_gradient";
  View dfilter, x, dy;

  void operands(auto& use) { use.writes(dfilter).reads(x, dy); }
  double flops() const { return depthwise_flops(dy, dfilter); }
  int64_t bytes() const { return bytes_in(dfilter, x, dy); }
};

}  // namespace kinema::kernels
