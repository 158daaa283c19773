// Composed ops work in at least f32, and round once at their end. Internal.
#pragma once

#include "engine/core/precision.h"

namespace kinema {

/// The type of a real function of such arguments.
inline DType real_type(DType dtype) { return is_floating(dtype) ? dtype : DType::f32; }

/// f32, f64 or i64, whichever holds every value of `dtype`.
inline DType wide_type(DType dtype) { return is_floating(dtype) ? promote(dtype, DType::f32) : DType::i64; }

/// f32 or f64.
inline Tensor wide_real(const Tensor& x) { return x.to(promote(x.dtype(), DType::f32)); }

/// `function` of x in f32 or f64, rounded to x's type if that is floating.
template <class Function>
Tensor in_wide_real(const Tensor& x, const Function& function) {
  return function(wide_real(x)).to(real_type(x.dtype()));
}

/// A single number, as the vector whose axis 0 or -1 it answers to.
inline Tensor at_least_1d(const Tensor& x) { return x.rank() == 0 ? x.reshape({1}) : x; }

/// [everything before `axis`, `axis`, everything after]
inline Dims lines_along(const Tensor& x, int axis) {
  axis = x.wrap(axis);
  return {x.shape().slice(0, axis).product(), x.size(axis), x.shape().slice(axis + 1, x.rank()).product()};
}

/// A vector, shaped to broadcast along `axis` of a tensor of `rank` axes.
inline Tensor along(const Tensor& vector, int axis, int rank) {
  return vector.reshape(Dims::filled(rank - axis, 1).with(0, vector.numel()));
}

}  // namespace kinema
