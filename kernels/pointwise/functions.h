// The pointwise functions on scalars.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <type_traits>

#include "kernels/common/host_device.h"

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

/// F of as many of the three as it takes.
template <class F, class V>
KINEMA_HOST_DEVICE V apply_to(V a, V b, V c) {
  if constexpr (F::kArity == 1) {
    return F::apply(a);
  } else if constexpr (F::kArity == 2) {
    return F::apply(a, b);
  } else {
    return F::apply(a, b, c);
  }
}

template <class... F>
constexpr int arity_of(TypeList<F...>, int function) {
  constexpr int kArities[] = {F::kArity...};
  return kArities[function];
}

}  // namespace fn

}  // namespace kinema::kernels
