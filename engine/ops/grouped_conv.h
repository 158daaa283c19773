#pragma once

#include "engine/core/tensor.h"

namespace kinema {

/// Each channel of images [batch, channels, H, W] with its own filter of `weight` [channels, 1, odd, odd], centred on
/// every `stride`th row and column from the first.
Tensor depthwise_conv(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const Dims& stride = {1, 1});

/// A convolution of images [batch, in, H, W] in groups of channels, with stride 1 and padding that keeps their size.
/// `weight` is [out, in / groups, odd, odd]. Depthwise filters have a kernel of their own, and 1x1 ones are a batched
/// product; any others are convolved a group at a time.
Tensor grouped_conv(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

}  // namespace kinema
