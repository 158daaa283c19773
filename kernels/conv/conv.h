// Convolution in three directions. One and two dimensions are three with sizes of 1.
//
// Activations are dense [n, d, h, w, channels], and filters dense [out channels, kd, kh, kw, in channels]. Inputs have
// one type, f32, bf16 or f16 (the CPU also takes an f32 filter), and are summed in f32. Along each axis, output o and
// tap k meet input o * stride + k - padding. Positions outside the input are zeros, so the output's size implies the
// padding at the far end, which may be negative. The engine sends 1x1x1 filters of stride 1 to the GEMM.
#pragma once

#include <array>

#include "kernels/gemm/gemm.h"

namespace kinema::kernels {

struct ConvGeometry {
  std::array<int, 3> stride{1, 1, 1};
  std::array<int, 3> padding{0, 0, 0};  ///< zeros before the first position
};

inline double conv_flops(const View& y, const View& filter) {
  return 2.0 * static_cast<double>(y.numel()) * static_cast<double>(filter.sizes.slice(1, 5).product());
}

/// y = epilogue(x * filter), in the inputs' type.
struct ConvForward {
  static constexpr std::string_view kName = "conv_forward";
  View y, x, filter;
  ConvGeometry geometry;
  Epilogue epilogue;

  double flops() const { return conv_flops(y, filter); }
};

/// dx = epilogue(the gradient of x), in the inputs' type. It is also the transposed convolution, hence the epilogue.
struct ConvDataGradient {
  static constexpr std::string_view kName = "conv_data_gradient";
  View dx, dy, filter;
  ConvGeometry geometry;
  Epilogue epilogue;

  double flops() const { return conv_flops(dy, filter); }
};

struct ConvFilterGradient {
  static constexpr std::string_view kName = "conv_filter_gradient";
  View dfilter;  ///< f32
  View x, dy;
  ConvGeometry geometry;
  bool accumulate = false;

  double flops() const { return conv_flops(dy, dfilter); }
};

}  // namespace kinema::kernels
