// Pointwise functions that are too rare, or too long, to have a place in every fused chain.
#pragma once

#include <cmath>

#include "kernels/backend/backend.h"
#include "kernels/common/host_device.h"

namespace kinema::kernels {

/// out = function(a, b), element by element.
struct Special {
  static constexpr std::string_view kName = "special";
  /// For f32 and f64, those of <cmath>. The divisions, as in engine/ops/math.h, also take i64, and `trunc_divide` only
  /// that. The rest take i64 or bytes.
  // clang-format off
  enum class Function {
    asin, acos, atan, sinh, asinh, acosh, atanh, log1p, expm1, erf, erfinv, rint, atan2, hypot,
    fmod, remainder, floor_divide, trunc_divide, bitwise_and, bitwise_or, bitwise_xor, flip_truth
  } function;
  // clang-format on
  View out, a;  ///< [n], of one type; they may be the same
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

/// One of the divisions. Integers divided by zero give 0.
template <class T>
KINEMA_HOST_DEVICE T divide(Special::Function function, T a, T b) {
  using F = Special::Function;
  T rest = 0, quotient = 0;
  if constexpr (std::is_integral_v<T>) {
    if (b == T(-1)) quotient = static_cast<T>(-static_cast<uint64_t>(a));
    if (b != T(-1) && b != 0) quotient = a / b, rest = a - quotient * b;
  } else {
    rest = fast_fmod(a, b);
    if (function == F::floor_divide) quotient = b == 0 ? a / b : std::rint((a - rest) / b);  // a / b may round up
  }
  const bool is_one_too_many = (b < 0 && rest > 0) | (b > 0 && rest < 0);
  if (function == F::remainder) return is_one_too_many ? rest + b : rest;
  if (function == F::floor_divide) return quotient - static_cast<T>(is_one_too_many);
  return function == F::fmod ? rest : quotient;
}

template <class T>
KINEMA_HOST_DEVICE T evaluate(Special::Function function, T a, T b) {
  using F = Special::Function;
  if constexpr (std::is_integral_v<T>) {
    switch (function) {
      case F::bitwise_and: return a & b;
      case F::bitwise_or: return a | b;
      case F::bitwise_xor: return a ^ b;
      case F::flip_truth: return a ^ 1;
      default: return static_cast<T>(divide<int64_t>(function, a, b));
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
      default: return divide(function, a, b);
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
