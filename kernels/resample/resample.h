// Pooling, on the layout and geometry of convolution. Memory-bound. Views are f32, bf16 or f16, all of one type.
#pragma once

#include "kernels/conv/conv.h"

namespace kinema::kernels {

/// The largest value in each window; padding takes no part, and every window meets the input. A NaN wins.
struct MaxPoolForward {
  static constexpr std::string_view kName = "max_pool_forward";
  View y;
  View winner;  ///< u8, like y, optional: the first tap, row-major in the window, that holds the maximum
  View x;
  std::array<int, 3> window;  ///< at most 256 taps
  ConvGeometry geometry;

  void operands(auto& use) { use.writes(y, winner).reads(x); }
  int64_t bytes() const { return bytes_in(y, winner, x); }
};

/// Each input position sums the gradients of the windows that it won.
struct MaxPoolBackward {
  static constexpr std::string_view kName = "max_pool_backward";
  View dx, dy, winner;
  std::array<int, 3> window;
  ConvGeometry geometry;

  void operands(auto& use) { use.writes(dx).reads(dy, winner); }
  int64_t bytes() const { return bytes_in(dx, dy, winner); }
};

}  // namespace kinema::kernels
