// Pointwise functions that are too rare, or too long, to have a place in every fused chain.
#pragma once

#include <cmath>

#include "kernels/backend/backend.h"
#include "kernels/common/host_device.h"

namespace kinema::kernels {

/// out = function(a, b), element by element.
struct Special {
  static constexpr std::string_view kName = "special";
  /// Those of <cmath>, for f32 and f64. `fmod` also takes i64, and those after it only that or, if bitwise, bytes.
  // clang-format off
  enum class Function {
    asin, acos, atan, sinh, asinh, acosh, atanh, log1p, expm1, erf, erfinv, rint, atan2, hypot, fmod,
    quotient, bitwise_and, bitwise_or, bitwise_xor
  } function;
  // clang-format on
  View out, a;  ///< [n], of one type
  View b;       ///< the same, with a stride of 0 or 1; absent for a function of one argument

  void operands(auto& use) { use.writes(out).reads(a, b); }
  int64_t bytes() const { return bytes_in(out, a, b); }
};

/// By Newton's method from Winitzki's approximation. The tail goes by erfc, which keeps its digits there.
KINEMA_HOST_DEVICE double inverse_erf(double y) {
  if (!(std::abs(y) < 1)) return std::abs(y) == 1 ? y * INFINITY : NAN;
  const double size = std::abs(y), logarithm = std::log1p(-size) + std::log1p(size), half = 4.33 + logarithm / 2;
  double x = std::sqrt(std::sqrt(half * half - logarithm / 0.147) - half);
  for (int step = 0; step < 4; ++step)
    x -= (size < 0.5 ? std::erf(x) - size : 1 - size - std::erfc(x)) * std::exp(x * x) * 0.886226925452758;
  return std::copysign(x, y);
}

/// While the quotient has few bits, the remainder of two f32 is exact in f64.
template <class T>
KINEMA_HOST_DEVICE T fast_fmod(T a, T b) {
  const double quotient = static_cast<double>(a) / b;
  if (sizeof(T) > 4 || !(std::abs(quotient) < 0x1p26 && std::abs(b) < 0x1p127)) return std::fmod(a, b);
  return std::copysign(static_cast<T>(a - static_cast<int32_t>(quotient) * static_cast<double>(b)), a);
}

/// A division of integers by zero gives 0.
template <class T>
KINEMA_HOST_DEVICE T evaluate(Special::Function function, T a, T b) {
  using F = Special::Function;
  if constexpr (std::is_integral_v<T>) {
    switch (function) {
      case F::fmod: return b == 0 || b == T(-1) ? 0 : a % b;
      case F::quotient: return b == 0 ? 0 : b == T(-1) ? static_cast<T>(-static_cast<uint64_t>(a)) : a / b;
      case F::bitwise_and: return a & b;
      case F::bitwise_or: return a | b;
      default: return a ^ b;
    }
  } else {
    switch (function) {
      case F::asin: return std::asin(a);
      case F::acos: return std::acos(a);
      case F::atan: return std::atan(a);
      case F::sinh: return std::sinh(a);
      case F::asinh: return std::asinh(a);
      case F::acosh: return std::acosh(a);
      case F::atanh: return std::atanh(a);
      case F::log1p: return std::log1p(a);
      case F::expm1: return std::expm1(a);
      case F::erf: return std::erf(a);
      case F::erfinv: return static_cast<T>(inverse_erf(a));
      case F::rint: return std::rint(a);
      case F::atan2: return std::atan2(a, b);
      case F::hypot: return std::hypot(a, b);
      default: return fast_fmod(a, b);
    }
  }
}

namespace cpu {
void add_special(KernelTable& table);
}
namespace cuda {
void add_special(KernelTable& table);
}

}  // namespace kinema::kernels
