// Convolution with dilation and groups, recast into the problems that the kernels take.
#pragma once

#include "engine/ops/conv.h"

namespace kinema {

/// Every list has an entry for each axis.
struct GeneralConvOptions {
  Tensor bias;
  Window window;
  Dims dilation;
  int64_t groups = 1;
  bool transposed = false;
};

/// weight is [out, in / groups, kernel...], or if transposed [in, out / groups, kernel...].
Tensor general_conv(const Tensor& x, const Tensor& weight, const GeneralConvOptions& options);

}  // namespace kinema
