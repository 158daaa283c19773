// Heads of 32 in 16 bits, on tensor cores. Each function does nothing, and says so, for any other call.
#pragma once

#include "kernels/backend/cuda.h"
#include "kernels/linear_attention/linear_attention.h"

namespace kinema::kernels::cuda {

bool run_on_tensor_cores(const Context& context, const LinearAttentionForward& call);
bool run_on_tensor_cores(const Context& context, const LinearAttentionBackward& call);

}  // namespace kinema::kernels::cuda
