// Attention on sequences so short that a whole head fits in one block. The two passes choose their
// kernels apart: `log_sum` is what the general kernels have.
#pragma once

#include "kernels/attention/attention.h"
#include "kernels/backend/cuda.h"

namespace kinema::kernels::cuda {

/// Runs these kernels where the GPU and the shapes suit and they are the faster, and otherwise `general`.
template <class Call>
void short_attention_or(KernelTable::Kernel<Call> general, const Context& context, const Call& call);

/// Those that need Hopper's instructions. They do nothing, and say so, unless the GPU and the shapes suit.
bool short_attention_on_hopper(const Context& context, const AttentionForward& call);
bool short_attention_on_hopper(const Context& context, const AttentionBackward& call);

}  // namespace kinema::kernels::cuda
