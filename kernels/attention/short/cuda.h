// Attention on sequences so short that a whole head fits in one block. Each function does nothing, and says so, unless
// the GPU and the shapes suit. The two passes choose apart: `log_sum` is what the general kernels have.
#pragma once

#include "kernels/attention/attention.h"
#include "kernels/backend/cuda.h"

namespace kinema::kernels::cuda {

bool short_attention(const Context& context, const AttentionForward& call);
bool short_attention(const Context& context, const AttentionBackward& call);

/// The part of those that needs Hopper's instructions.
bool short_attention_on_hopper(const Context& context, const AttentionForward& call);
bool short_attention_on_hopper(const Context& context, const AttentionBackward& call);

}  // namespace kinema::kernels::cuda
