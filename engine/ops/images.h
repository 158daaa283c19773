// Images [batch, channels, H, W] as the kernels on two axes take them. Internal.
#pragma once

#include "engine/core/layout.h"

namespace kinema {

inline void require_images(const char* op, const Tensor& x) {
  require(x.rank() == 4 && x.numel() > 0 && (x.dtype() == DType::f32 || is_half(x.dtype())), op,
          ": expected f32, bf16 or f16 images [batch, channels, H, W], got ", x);
}

/// Channels-last and outside the graph, or undefined if `x` is.
inline Tensor dense_images(const Tensor& x) {
  return x.defined() ? laid_out(x, channels_last_strides(x.shape()), x.dtype()) : x;
}

/// Dense images as [batch, H, W, channels].
inline kernels::View pixels_of(const Tensor& x) {
  return x.defined() ? x.viewed_as({x.size(0), x.size(2), x.size(3), x.size(1)}) : kernels::View();
}

}  // namespace kinema
