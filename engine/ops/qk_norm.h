#pragma once

#include "engine/core/tensor.h"

namespace kinema {

/// What queries and keys go through before attention, in one pass: x / sqrt(mean(x^2) + epsilon) * gain within each
/// head, and then the turn of a `rotary_table`. Keys that are cached after it need never be turned again.
///
/// x is [batch, length, heads, head size], `gain` is [head size], and `rotary` is [length, head size].
Tensor qk_norm(const Tensor& x, const Tensor& gain, const Tensor& rotary, double epsilon = 1e-6);

}  // namespace kinema
