// Named draws of whole numbers, in the current RandomScope.
#pragma once

#include <string>

#include "engine/core/tensor.h"

namespace kinema {

/// i64 in [low, high), from 64 random bits each.
Tensor random_integers(const std::string& name, const Dims& shape, int64_t low, int64_t high);

/// i64 [..., count]: classes, in proportion to `weights` [..., classes]. Outside a compiled step it waits for the
/// device, to check them.
Tensor random_classes(const std::string& name, const Tensor& weights, int64_t count, bool with_replacement);

}  // namespace kinema
