// Images [..., channels, height, width] as their patches [..., channels * taps, patches], and back.
#pragma once

#include "engine/core/tensor.h"

namespace kinema {

/// Each list is for the height and the width.
struct Patching {
  Dims kernel, stride{1, 1}, padding{0, 0}, dilation{1, 1};
};

Tensor unfold(const Tensor& images, const Patching& patching);

/// Its adjoint, to images of that `size`: overlapping patches add up.
Tensor fold(const Tensor& patches, const Dims& size, const Patching& patching);

}  // namespace kinema
