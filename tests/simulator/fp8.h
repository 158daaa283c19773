// The 8-bit floats, by their definition, and not by the product's arithmetic on bits.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace kinema::sim {

template <int kFraction, int kMinExponent, uint32_t kLargest>
struct Float8 {
  static float widen(uint32_t code) {
    const uint32_t magnitude = code & 0x7f, exponent = magnitude >> kFraction;
    const uint32_t steps = magnitude % (1 << kFraction) + (exponent > 0 ? 1 << kFraction : 0);
    float value = std::ldexp(static_cast<float>(steps), std::max<int>(exponent, 1) - 1 + kMinExponent - kFraction);
    if (magnitude > kLargest) value = magnitude == 0x7c ? INFINITY : NAN;
    return code & 0x80 ? -value : value;
  }

  /// To nearest, ties to even, saturating.
  static uint32_t narrow(float x) {
    if (std::isnan(x)) return 0x7f;
    const float magnitude = std::min(std::fabs(x), widen(kLargest));
    const int exponent = std::max(std::ilogb(magnitude), kMinExponent);
    const auto steps = static_cast<uint32_t>(std::nearbyint(std::ldexp(magnitude, kFraction - exponent)));
    return (((exponent - kMinExponent) << kFraction) + steps) | (std::signbit(x) ? 0x80 : 0);
  }
};

using E4m3 = Float8<3, -6, 0x7e>;
using E5m2 = Float8<2, -14, 0x7b>;

}  // namespace kinema::sim
