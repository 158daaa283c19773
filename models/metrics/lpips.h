#pragma once

#include "engine/nn/layers.h"

namespace kinema {

/// The learned perceptual distance of Zhang et al. (2018), with the weight names of their `lpips` package.
class Lpips {
 public:
  enum class Trunk { vgg, alexnet };

  /// `widths` are those of the five taps; none: the published ones.
  Lpips(const nn::Scope& s, Trunk trunk, Dims widths = {});
  /// Frozen, and as wide as `weights` are. They need not include the constants of `scaling_layer`.
  static Lpips with_weights(Trunk trunk, const StateDict& weights, Device device, std::string_view source);

  /// [batch], for two batches [batch, 3, H, W] in [-1, 1]. It never runs in 16 bits.
  Tensor operator()(const Tensor& a, const Tensor& b) const;

  /// The side of the smallest image that reaches the last tap.
  static int64_t smallest_side(Trunk trunk) { return trunk == Trunk::vgg ? 16 : 31; }

 private:
  struct Slice {
    int64_t pool = 0;  ///< the side of the max pool that it begins with
    std::vector<nn::Conv> convs;
    Tensor head, unit_gain, no_bias;

    Tensor operator()(Tensor x) const;
    Tensor unit_vectors(const Tensor& x) const;
  };

  Trunk trunk_;
  Tensor shift_, scale_;
  std::vector<Slice> slices_;
};

}  // namespace kinema
