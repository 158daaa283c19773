// The pointwise functions, chosen at run time by a branch that all threads take alike.
#pragma once

#include "kernels/common/pack.cuh"
#include "kernels/pointwise/cuda.h"

namespace kinema::kernels::cuda {

inline constexpr int kInputs = 3;

template <class F, class V>
KINEMA_DEVICE V apply(V a, V b, V c) {
  if constexpr (std::is_same_v<V, Pack>) {
    return make_pack([&](int i) { return apply<F>(a[i], b[i], c[i]); });
  } else if constexpr (std::is_integral_v<V> && !F::kIntegers) {
    return 0;  // the contract rules it out
  } else {
    return fn::apply_to<F>(a, b, c);
  }
}

template <class V, class... F>
KINEMA_DEVICE V evaluate(TypeList<F...>, int function, const V (&x)[kInputs]) {
  V result = 0;
  int position = 0;
  (void)((function == position++ && (result = apply<F>(x[0], x[1], x[2]), true)) || ...);
  return result;
}

}  // namespace kinema::kernels::cuda
