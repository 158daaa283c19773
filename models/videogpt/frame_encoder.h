#pragma once

#include <memory>

#include "engine/nn/scope.h"
#include "models/videogpt/variant.h"

namespace kinema::videogpt {

/// The authors' names and published values.
struct FrameEncoderConfig {
  int64_t resnet_depth = 34;
  int64_t resnet_dim = 576;
  Dims resnet_output_shape{1, 16, 16};
  double width_multiplier = 1;
};

/// The 3D ResNet through which the prior sees the frames that it continues.
class FrameEncoder {
 public:
  /// `frames` is [count, height, width].
  FrameEncoder(const nn::Scope& s, const FrameEncoderConfig& config, const Dims& frames, Variant variant);

  /// [batch, 3, frames...] to [batch, resnet_output_shape..., resnet_dim].
  Tensor operator()(const Tensor& frames) const;

 private:
  struct Network;
  std::shared_ptr<const Network> network_;
};

}  // namespace kinema::videogpt
