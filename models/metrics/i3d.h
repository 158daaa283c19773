#pragma once

#include <memory>

#include "engine/nn/scope.h"

namespace kinema {

/// The Inception I3D network for Kinetics-400 (Carreira and Zisserman 2017), whose logits are the features of FVD.
/// Its weight names are those of `i3d_pretrained_400.pt`.
class I3d {
 public:
  static constexpr int64_t kFewestFrames = 9;

  explicit I3d(const nn::Scope& s);
  /// Frozen. `source` is for messages.
  static I3d with_weights(const StateDict& weights, Device device, std::string_view source);

  /// u8 [batch, frames, H, W, 3], of any height and width, to [batch, 400].
  Tensor operator()(const Tensor& clips) const;
  /// What FVD compares, on the CPU: the same in fp32, for any number of clips on any device.
  Tensor features(const Tensor& clips) const;

 private:
  struct Network;
  std::shared_ptr<const Network> network_;
};

}  // namespace kinema
