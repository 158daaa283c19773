#pragma once

#include <functional>

#include "engine/core/tensor.h"

namespace kinema::nn {

/// `function(x)`, for a frozen function that treats each token of [..., width] alone and keeps its width and type. A
/// device that is short of memory rather than of launches takes equal parts of at most `most` tokens.
Tensor tokenwise(const std::function<Tensor(const Tensor&)>& function, const Tensor& x, int64_t most);

}  // namespace kinema::nn
