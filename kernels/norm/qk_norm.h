// What queries and keys go through before attention, in one pass: an RMS norm of each head, then a rotary embedding.
//
// x, y and their gradients are [tokens, heads, head size], of f32, bf16 or f16. The last stride is 1 and the others
// are free, so they can be columns of a wider projection. The head size is even, and at most 256.
#pragma once

#include "kernels/common/view.h"

namespace kinema::kernels {

struct QkTransform {
  View gain;    ///< f32 [head size]
  View rotary;  ///< f32 [positions, head size], as for attention. Token i takes row i modulo the positions.
  float epsilon;

  void operands(auto& use) { use.reads(gain, rotary); }
  int64_t bytes() const { return bytes_in(gain, rotary); }
};

struct QkNormForward {
  static constexpr std::string_view kName = "qk_norm_forward";
  View y, x;
  QkTransform transform;

  void operands(auto& use) { use.writes(y).reads(x, transform); }
  int64_t bytes() const { return bytes_in(y, x, transform); }
};

struct QkNormBackward {
  static constexpr std::string_view kName = "qk_norm_backward";
  View dx, dgain;
  View dy, x;
  QkTransform transform;

  void operands(auto& use) { use.writes(dx, dgain).reads(dy, x, transform); }
  int64_t bytes() const { return bytes_in(dx, dy, x, transform); }
};

}  // namespace kinema::kernels
