// torchvision's Resize, ScaleImageTensor and Normalize for one image, with the random shift of DrQ between them.
#pragma once

#include "data/dataset.h"

namespace kinema::data {

struct ImageTransform {
  int64_t size = 256;  ///< of the short side
  int64_t pad = 0;     ///< the most that an image is shifted by
  std::vector<double> mean{0.5, 0.5, 0.5}, deviation{0.5, 0.5, 0.5};

  /// u8 [H, W, 3] on the CPU to f32 [3, H', W'], channels-last. The resize is antialiased, and rounded to bytes. With
  /// `random`, the image is shifted by the draws NAME.dx and NAME.dy, and its edge repeated.
  Tensor operator()(const Tensor& image, const ItemRandom* random = nullptr, const std::string& name = "") const;
  /// f32 [256, 3]: what it makes of each byte.
  Tensor levels() const;
};

/// u8 [H, W, 3] on the CPU, in the middle of a black square, so that all of it stays in view and in proportion.
Tensor letterboxed(const Tensor& image);

}  // namespace kinema::data
