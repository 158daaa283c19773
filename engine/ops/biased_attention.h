// The fused kernels' most general form, which `attention` and `masked_attention` share. Internal.
#pragma once

#include "engine/ops/attention.h"

namespace kinema {

/// `bias` is undefined, or has q's rank and broadcasts to its shape with keys for the last axis. Only attention without
/// one may have heads too wide for the kernels.
Tensor biased_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& bias,
                        const AttentionOptions& options);

}  // namespace kinema
