// Linear layers in Precision::int8. Internal.
#pragma once

#include "engine/core/tensor.h"

namespace kinema {

/// Whether this is a model's weight on the CPU, in whole runs that can each have a scale.
bool can_be_quantised(const Tensor& weight);

/// out = x weight^T + bias, for contiguous [rows, in] and [rows, out]. The weight's 8-bit copy is remade only if stale.
void quantised_linear(const Tensor& out, const Tensor& x, const Tensor& weight, const Tensor& bias);

}  // namespace kinema
