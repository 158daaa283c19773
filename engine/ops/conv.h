// Convolution and pooling over one to three axes.
//
// Shapes are PyTorch's, [batch, channels, ...], but results are channels-last in memory, as the kernels want their
// inputs, so a chain of these ops never transposes.
#pragma once

#include "engine/ops/matmul.h"

namespace kinema {

/// Each list has one entry an axis, or one for all, or none for the default.
struct Window {
  Dims stride;       ///< 1
  Dims padding;      ///< before the first position; 0
  Dims padding_end;  ///< after the last, where it may be negative; the same as `padding`
};

struct ConvOptions {
  Tensor bias;
  Window window;
};

/// weight is [out channels, in channels, kernel...].
Tensor conv(const Tensor& x, const Tensor& weight, const ConvOptions& options = {});

/// The adjoint of `conv`: weight is [in channels, out channels, kernel...], and padding is cut off the output.
Tensor conv_transpose(const Tensor& x, const Tensor& weight, const ConvOptions& options = {});

/// Padding takes no part in the maximum.
Tensor max_pool(const Tensor& x, const Dims& kernel, const Window& window);

/// Resizes the last two axes, with half-pixel centres and no antialiasing. Meant for evaluation: it builds its
/// weights on the host.
Tensor resize_bilinear(const Tensor& x, int64_t height, int64_t width);

}  // namespace kinema
