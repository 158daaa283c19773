#pragma once

#include "engine/core/device.h"

namespace kinema {

/// Throws an InputError unless steps on `device` can have FP8 products. The CPU emulates them.
void require_fp8(Device device, bool is_compiled);

}  // namespace kinema
