// Attention between a few rows and many, with plain heads of 64 in 16 bits: the forward pass for a few keys, and the
// backward pass for a few queries. It is bound by the long side's bytes. `log_sum` is what the general kernels have.
#pragma once

#include "kernels/attention/attention.h"
#include "kernels/backend/cuda.h"

namespace kinema::kernels::cuda {

/// Runs these kernels where the shapes suit and they are the faster, and otherwise `general`.
template <class Call>
void lopsided_attention_or(KernelTable::Kernel<Call> general, const Context& context, const Call& call);

}  // namespace kinema::kernels::cuda
