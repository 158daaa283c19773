// Pointwise maths, copies, casts and fills. Memory-bound.
#pragma once

#include <array>
#include <cmath>
#include <numbers>
#include <type_traits>

#include "kernels/common/host_device.h"
#include "kernels/common/view.h"

namespace kinema::kernels {

template <class... Types>
struct TypeList {
  template <class T>
  static constexpr int index_of() {
    static_assert((std::is_same_v<T, Types> || ...), "not in the list");
    int index = 0;
    (void)((std::is_same_v<T, Types> || (++index, false)) || ...);
    return index;
  }
};

/// The functions on scalars.
namespace fn {
using std::abs, std::erf, std::exp, std::floor, std::log, std::pow, std::sqrt, std::tanh;

template <class V>
KINEMA_HOST_DEVICE V select(bool mask, V a, V b) {
  return mask ? a : b;
}

/// Wraps round, as products of integers do. A negative power is truncated toward zero.
KINEMA_HOST_DEVICE int64_t pow(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1;
  for (uint64_t square = base, bits = exponent; bits != 0; square *= square, bits /= 2) {
    if (bits % 2 == 1) result *= square;
  }
  return static_cast<int64_t>(result);
}

// CUDA's own sin and cos keep an array in local memory for huge angles, which every pointwise function would pay for.
#ifdef __CUDA_ARCH__
__device__ inline float sine(float x) { return sinpif(x * std::numbers::inv_pi_v<float>); }
__device__ inline float cosine(float x) { return cospif(x * std::numbers::inv_pi_v<float>); }
__device__ inline double sine(double x) { return sinpi(x * std::numbers::inv_pi); }
__device__ inline double cosine(double x) { return cospi(x * std::numbers::inv_pi); }
#else
template <class V>
KINEMA_HOST_DEVICE V sine(V x) {
  return std::sin(x);
}
template <class V>
KINEMA_HOST_DEVICE V cosine(V x) {
  return std::cos(x);
}
#endif

#include "kernels/pointwise/functions.inc"
}  // namespace fn

/// A view, or the constant `value` where the view is absent.
struct Operand {
  View view;
  double value = 0;
};

/// out = function(inputs...).
///
/// Views have out's sizes, any strides (0 broadcasts) and any types: each is converted to `compute` as it is loaded,
/// and the result to out's type as C++ would (toward zero for integers, != 0 for bool). `out` may be one of the
/// inputs. Axes arrive sorted by out's strides and merged where they can be, so the dense case has one axis.
struct Pointwise {
  static constexpr std::string_view kName = "pointwise";
  int function;   ///< position in fn::Functions
  DType compute;  ///< f32, f64, or i64 for functions with kIntegers
  View out;       ///< at least one axis
  std::array<Operand, 3> inputs;
  std::string_view op = kName;

  std::string_view label() const { return op; }
  int64_t bytes() const { return bytes_in(out, inputs[0].view, inputs[1].view, inputs[2].view); }
};

/// The gradient of y = unit(value, gate), where value and gate are the two halves of each row of x. All three are
/// dense, and f32, bf16 or f16.
struct GatedBackward {
  static constexpr std::string_view kName = "gated backward";
  enum class Unit { swiglu, geglu } unit;
  View dx;  ///< [rows, 2 * width]
  View dy;  ///< [rows, width]
  View x;   ///< like dx

  int64_t bytes() const { return bytes_in(dx, dy, x); }
};

}  // namespace kinema::kernels
