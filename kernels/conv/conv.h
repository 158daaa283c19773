// Convolution in three directions. One and two dimensions are three with sizes of 1.
//
// Activations are dense [n, d, h, w, channels], and filters dense [out channels, kd, kh, kw, in channels]. Inputs have
// one type, f32, bf16 or f16 (the CPU also takes an f32 filter), and are summed in f32. Along each axis, output o and
// tap k meet input o * stride + k - padding. Positions outside the input are zeros, so the output's size implies the
// padding at the far end, which may be negative. The engine sends 1x1x1 filters of stride 1 to the GEMM.
#pragma once

#include <algorithm>
#include <array>

#include "kernels/gemm/gemm.h"

namespace kinema::kernels {

struct ConvGeometry {
  std::array<int, 3> stride{1, 1, 1};
  std::array<int, 3> padding{0, 0, 0};  ///< zeros before the first position
};

/// By the direct method, without the taps that meet only padding.
inline double conv_flops(const View& y, const View& x, const View& filter, const ConvGeometry& geometry) {
  double flops = 2.0 * static_cast<double>(y.numel()) * static_cast<double>(filter.size(4));
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t padding = geometry.padding[axis], travel = (y.size(axis + 1) - 1) * geometry.stride[axis];
    const int64_t first = std::max<int64_t>(0, padding - travel),
                  end = std::min(filter.size(axis + 1), padding + x.size(axis + 1));
    flops *= static_cast<double>(std::max<int64_t>(end - first, 0));
  }
  return flops;
}

/// y = epilogue(x * filter), in the inputs' type.
struct ConvForward {
  static constexpr std::string_view kName = "conv_forward";
  View y, x, filter;
  ConvGeometry geometry;
  Epilogue epilogue;

  void operands(auto& use) { use.writes(y).reads(x, filter, epilogue); }
  double flops() const { return conv_flops(y, x, filter, geometry); }
  int64_t bytes() const { return bytes_in(y, x, filter, epilogue); }
};

/// dx = epilogue(the gradient of x), in the inputs' type. It is also the transposed convolution, hence the epilogue.
struct ConvDataGradient {
  static constexpr std::string_view kName = "conv_data_gradient";
  View dx, dy, filter;
  ConvGeometry geometry;
  Epilogue epilogue;

  void operands(auto& use) { use.writes(dx).reads(dy, filter, epilogue); }
  double flops() const { return conv_flops(dy, dx, filter, geometry); }
  int64_t bytes() const { return bytes_in(dx, dy, filter, epilogue); }
};

struct ConvFilterGradient {
  static constexpr std::string_view kName = "conv_filter_gradient";
  View dfilter;  ///< f32
  View x, dy;
  ConvGeometry geometry;
  bool accumulate = false;

  void operands(auto& use) { use.adds_or_writes(accumulate, dfilter).reads(x, dy); }
  double flops() const { return conv_flops(dy, x, dfilter, geometry); }
  int64_t bytes() const { return bytes_in(x, dy) + (accumulate ? 2 : 1) * dfilter.bytes(); }
};

}  // namespace kinema::kernels
