// Sizes that change from call to call. Each shape has a plan of its own, and on a GPU a graph, so they are padded to a
// few buckets. A GPU gains more by replaying one graph than the padding costs; the CPU only has the padding to compute.
#pragma once

#include "engine/core/tensor.h"

namespace kinema {

/// The multiple to which a growing size is padded, where `widest` is the most that the caller allows.
int64_t bucket_width(Device device, int64_t widest);

/// The top of the bucket that holds `size`, a number on the device from `least` to `most`. With one bucket it is not
/// read, so a step stays one graph. A `count` of 0 is one bucket on a GPU, and 8 on the CPU.
int64_t bucket_of(const Tensor& size, int64_t least, int64_t most, int64_t count = 0);

}  // namespace kinema
