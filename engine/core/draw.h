// What an op needs to launch a draw of its own in the current RandomScope. Internal.
#pragma once

#include "engine/core/random.h"

namespace kinema {

Device clock_device(const std::string& name);

/// Counts as a use of the name.
kernels::Draw next_draw(const std::string& name, int64_t elements_per_sample);

/// What RandomState::supplied has under that name.
Tensor supplied_draw(const std::string& name, const Dims& shape, DType dtype);

}  // namespace kinema
