// Writes in place that have a gradient. The engine has none, so they make new memory, to which Python's tensors move.
#pragma once

#include "engine/core/tensor.h"

namespace kinema::python {

/// All of a tensor's storage, as a vector outside any graph.
Tensor memory_of(const Tensor& tensor);

/// `views` of one storage, as they are once `value` is written through `target`, which is one of them. They then lie in
/// `whole`, which is their `memory_of` or a copy of it. Those that were taken outside a graph stay so.
std::vector<Tensor> after_write(const std::vector<Tensor>& views, const Tensor& target, const Tensor& value,
                                Tensor whole);

}  // namespace kinema::python
