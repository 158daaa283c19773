// The two 8-bit floats, and the scale that brings a matrix into their range. Host and device code share them.
#pragma once

#include <bit>
#include <cstdint>

#include "kernels/common/host_device.h"

namespace kinema::kernels {

enum class Fp8 { e4m3, e5m2 };

template <Fp8 kFormat>
struct Fp8Format {
  static constexpr bool kIsWide = kFormat == Fp8::e5m2;  ///< in range
  static constexpr int kFraction = kIsWide ? 2 : 3, kBias = kIsWide ? 15 : 7;
  static constexpr uint32_t kLargest = kIsWide ? 0x7b : 0x7e, kNan = 0x7f;
  /// The highest exponent whose numbers all fit, and how many are left free above a sample's.
  static constexpr int kTop = kIsWide ? 14 : 7, kHeadroom = kIsWide ? 7 : 3;

  /// Rounds to nearest even, and saturates.
  KINEMA_HOST_DEVICE static uint32_t narrow(float x) {
    constexpr int kDropped = 23 - kFraction;
    constexpr uint32_t kRebias = (127 - kBias) << 23, kLeastNormal = kRebias + (1 << 23);
    constexpr uint32_t kCarrier = kLeastNormal + (kDropped << 23);  // floats from here lie as far apart as subnormals
    const uint32_t word = std::bit_cast<uint32_t>(x), magnitude = word & 0x7fffffff;
    const uint32_t subnormal =
        std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + std::bit_cast<float>(kCarrier)) - kCarrier;
    const uint32_t normal = (magnitude - kRebias + (1 << (kDropped - 1)) - 1 + (magnitude >> kDropped & 1)) >> kDropped;
    const uint32_t code = magnitude < kLeastNormal ? subnormal : normal < kLargest ? normal : kLargest;
    return magnitude > 0x7f800000 ? kNan : code | (word >> 24 & 0x80);
  }

  /// Of a finite number's code.
  KINEMA_HOST_DEVICE static float widen(uint32_t code) {
    const uint32_t exponent = (code & 0x7f) >> kFraction, fraction = code & ((1 << kFraction) - 1);
    const float step = power_of_two(127 - kBias - kFraction + (exponent > 0 ? exponent : 1));
    return static_cast<float>(fraction + (exponent > 0 ? 1 << kFraction : 0)) * ((code & 0x80) != 0 ? -step : step);
  }

  struct Scale {
    float to_codes, to_values;
  };

  /// From the largest biased exponents in a sample of a matrix, and in all of it.
  KINEMA_HOST_DEVICE static Scale scale_for(uint32_t sampled, uint32_t largest) {
    constexpr uint32_t kLowest = 32;  // so that both factors are normal floats
    uint32_t top = sampled + kHeadroom > largest ? sampled + kHeadroom : largest;
    if (top < kLowest) top = kLowest;
    return {power_of_two(254 + kTop - top),
            largest == 255 ? std::bit_cast<float>(0x7fc00000) : power_of_two(top - kTop)};
  }

 private:
  KINEMA_HOST_DEVICE static float power_of_two(uint32_t biased) { return std::bit_cast<float>(biased << 23); }
};

/// Calls `f(Fp8Format<format>())`.
template <class F>
void with_format(Fp8 format, const F& f) {
  format == Fp8::e4m3 ? f(Fp8Format<Fp8::e4m3>()) : f(Fp8Format<Fp8::e5m2>());
}

}  // namespace kinema::kernels
