// Reductions that are composed of the simple ones. No axes means all of them.
#pragma once

#include "engine/core/tensor.h"

namespace kinema {

/// The squared deviations, divided by their number less `correction`.
Tensor variance(const Tensor& x, const Dims& axes = {}, double correction = 1, bool keepdim = false);
/// Its root, whose gradient is 0 where it is 0.
Tensor deviation(const Tensor& x, const Dims& axes = {}, double correction = 1, bool keepdim = false);

/// The p-norm, for any p, 0 and the infinities too. Its gradient is 0 where it is 0.
Tensor vector_norm(const Tensor& x, double p = 2, const Dims& axes = {}, bool keepdim = false);
/// x over its norm, or over `epsilon` if that is larger.
Tensor normalize(const Tensor& x, double p, const Dims& axes, double epsilon = 1e-12);
Tensor cosine_similarity(const Tensor& a, const Tensor& b, int axis, double epsilon = 1e-8);

Tensor prod(const Tensor& x, int axis, bool keepdim = false);
Tensor log_softmax(const Tensor& x, int axis);

/// bool: whether any element, or every one, is not zero.
Tensor any(const Tensor& x, const Dims& axes = {}, bool keepdim = false);
Tensor all(const Tensor& x, const Dims& axes = {}, bool keepdim = false);

}  // namespace kinema
