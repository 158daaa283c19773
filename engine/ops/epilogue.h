// What linear layers and convolutions share. Internal.
#pragma once

#include "engine/autograd/record.h"
#include "kernels/gemm/gemm.h"

namespace kinema {

/// Whether a kernel that multiplies in `product` takes this weight as it is; it rounds it on the way, or keeps its
/// digits if it computes in f32. The CPU rearranges a weight each time that it reads one, so for one that changes at
/// every step a rounded copy would only take memory.
bool is_read_unrounded(const Tensor& weight, DType product);

/// The bias as kernels take it, or an undefined tensor.
Tensor checked_bias(const char* op, const Tensor& bias, int64_t columns, DType product);

/// Gives input `bias` the sum of the rows of `gradient`, which is dense with the columns innermost.
void give_bias_gradient(Backward& b, int bias, const Tensor& gradient);

}  // namespace kinema
