// The pieces of DC-AE. Each maps images [batch, channels, H, W] to images.
#pragma once

#include <optional>

#include "engine/nn/layers.h"

namespace kinema::dcae {

enum class NormType { rms, batch };
enum class Nonlinearity { relu, silu, gelu, mish };

nn::Conv conv3(const nn::Scope& s, int64_t in, int64_t out, bool bias = true, int64_t stride = 1);

/// Over the channels of each pixel, or a batch norm.
class Norm {
 public:
  Norm(const nn::Scope& s, int64_t channels, NormType type);

  Tensor operator()(const Tensor& x) const;

 private:
  std::optional<nn::BatchNorm> batch_;
  std::optional<nn::RmsNorm> rms_;
};

struct ResBlock {
  ResBlock(const nn::Scope& s, int64_t channels, NormType norm_type, Nonlinearity nonlinearity);
  Tensor operator()(const Tensor& x) const;

  nn::Conv conv1, conv2;
  Norm norm;
  Nonlinearity nonlinearity;
};

/// ReLU linear attention over the pixels, with more heads for each size of neighbourhood in `scales`.
struct MultiscaleAttention {
  struct Scale {
    Tensor proj_in, proj_out;  ///< a depthwise filter, and a 1x1 one within each run of `head_size` channels
  };

  MultiscaleAttention(const nn::Scope& s, int64_t channels, int64_t head_size, const Dims& sizes, NormType norm_type);
  Tensor operator()(const Tensor& x) const;

  int64_t head_size, inner;
  nn::Linear to_q, to_k, to_v;
  std::vector<Scale> scales;
  nn::Linear to_out;
  Norm norm_out;
};

/// An inverted bottleneck with a gate.
struct GluMbConv {
  GluMbConv(const nn::Scope& s, int64_t channels);
  Tensor operator()(const Tensor& x) const;

  nn::Conv conv_inverted;
  Tensor depth_weight, depth_bias;
  nn::Conv conv_point;
  Norm norm;
};

/// Halves H and W, by an unshuffle or by a stride.
struct Down {
  Down(const nn::Scope& s, int64_t in, int64_t out, bool unshuffles, bool has_shortcut);
  Tensor operator()(const Tensor& x) const;

  nn::Conv conv;
  bool unshuffles, has_shortcut;
};

/// Doubles H and W, by a shuffle or by repeating pixels.
struct Up {
  Up(const nn::Scope& s, int64_t in, int64_t out, bool shuffles, bool has_shortcut);
  Tensor operator()(const Tensor& x) const;

  nn::Conv conv;
  bool shuffles, has_shortcut;
};

}  // namespace kinema::dcae
