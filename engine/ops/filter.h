#pragma once

#include "engine/core/tensor.h"

namespace kinema {

/// Whether `weight` is a filter that a 16-bit convolution reads in f32, so that it needs no rounded copy. The CPU
/// rearranges a filter each time that it reads one, and a copy would save it little.
inline bool is_read_unrounded(const Tensor& weight) {
  return weight.device() == Device::cpu() && weight.dtype() == DType::f32 && weight.rank() > 2 &&
         weight.numel() > weight.size(0) * weight.size(1);
}

}  // namespace kinema
