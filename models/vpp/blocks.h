// What Stable Video Diffusion's VAE and UNet share. Both are frozen, so what is constant is folded as they are built.
#pragma once

#include <optional>

#include "engine/nn/attention.h"
#include "engine/nn/group_norm.h"

namespace kinema::vpp {

/// x + conv(silu(norm(conv(silu(norm(x)))))), on [batch, channels, ...].
struct ResBlock {
  struct Options {
    Dims kernel{3, 3};
    int64_t groups = 32;
    double epsilon = 1e-6;
    /// The UNet's embedding of the noise level. It never changes, so its projection joins the first bias.
    Tensor embedding;
  };

  ResBlock(const nn::Scope& s, int64_t in, int64_t out, const Options& options);

  Tensor operator()(const Tensor& x) const;
  /// Multiplies what is added to x.
  void scale_branch(const Tensor& factor);

  nn::GroupNorm norm1;
  nn::Conv conv1;
  nn::GroupNorm norm2;
  nn::Conv conv2;
  std::optional<nn::Conv> shortcut;
};

/// A convolution that keeps the size, or with a stride of 2 halves it.
nn::Conv padded_conv(const nn::Scope& s, int64_t in, int64_t out, const Dims& kernel = {3, 3}, int64_t stride = 1);

/// With diffusers' names. `bias` is that of the queries, keys and values.
nn::Attention diffusers_attention(const nn::Scope& s, int64_t width, int64_t context_width, int64_t heads, bool bias);

}  // namespace kinema::vpp
