// Writes in place that have a gradient. The engine has none, so they make new memory, to which Python's tensors move.
#pragma once

#include "engine/core/tensor.h"

namespace kinema::python {

/// `views` of one storage, as they are once `value` is written through `target`, which is one of them. Those that were
/// detached from a graph stay so.
std::vector<Tensor> after_write(const std::vector<Tensor>& views, const Tensor& target, const Tensor& value);

}  // namespace kinema::python
