// Comparisons of images in [0, 1].
#pragma once

#include "engine/core/tensor.h"

namespace kinema {

/// Clamped, as u8 of the same shape. Truncating, as the published FVD code does, lowers 63 of the 256 levels by one.
Tensor to_bytes(const Tensor& pixels, bool truncate = false);

/// In dB, for each image. `axes` are those of one image. A perfect one counts as 100 dB.
Tensor psnr(const Tensor& a, const Tensor& b, const Dims& axes = {-3, -2, -1});

/// [batch], for images [batch, channels, H, W]: under an 11x11 Gaussian, with reflected edges that count.
Tensor ssim(const Tensor& a, const Tensor& b);

}  // namespace kinema
