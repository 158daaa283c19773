#include "models/vpp/vae.h"

#include "engine/ops/pointwise.h"
#include "models/vpp/blocks.h"

namespace kinema::vpp {
namespace {

constexpr double kEpsilon = 1e-6;

/// One head, over all the pixels.
struct PixelAttention {
  nn::GroupNorm norm;
  nn::Attention attention;

  PixelAttention(const nn::Scope& s, int64_t groups, int64_t width)
      : norm(s / "group_norm", groups, width, kEpsilon), attention(diffusers_attention(s, width, width, 1, true)) {}

  Tensor operator()(const Tensor& x) const {
    const auto tokens = [](const Tensor& image) { return image.flatten(2).transpose(1, 2); };
    return (tokens(x) + attention.along(1, tokens(norm(x)))).transpose(1, 2).reshape(x.shape());
  }
};

}  // namespace

VaeEncoder::VaeEncoder(const nn::Scope& vae, const VaeConfig& c) : latent_channels_(c.latent_channels) {
  const nn::Scope s = vae / "encoder";
  const ResBlock::Options block{.groups = c.norm_num_groups, .epsilon = kEpsilon};
  const int levels = c.block_out_channels.size();
  int64_t width = c.block_out_channels[0];

  layers_.emplace_back(padded_conv(s / "conv_in", 3, width));
  for (int l = 0; l < levels; ++l) {
    const nn::Scope level = s / "down_blocks" / l;
    for (int64_t j = 0; j < c.layers_per_block; ++j) {
      layers_.emplace_back(ResBlock(level / "resnets" / j, width, c.block_out_channels[l], block));
      width = c.block_out_channels[l];
    }
    const Window halving{.stride = {2}, .padding = {0}, .padding_end = {1}};
    if (l + 1 < levels) layers_.emplace_back(nn::Conv(level / "downsamplers.0.conv", width, width, {{3, 3}, halving}));
  }
  layers_.emplace_back(ResBlock(s / "mid_block.resnets.0", width, width, block));
  layers_.emplace_back(PixelAttention(s / "mid_block.attentions.0", c.norm_num_groups, width));
  layers_.emplace_back(ResBlock(s / "mid_block.resnets.1", width, width, block));

  const nn::GroupNorm norm(s / "conv_norm_out", c.norm_num_groups, width, kEpsilon);
  const int64_t moments = 2 * c.latent_channels;  // the means, then the log variances
  layers_.emplace_back([norm](const Tensor& x) { return silu(norm(x)); });
  layers_.emplace_back(padded_conv(s / "conv_out", width, moments));
  layers_.emplace_back(padded_conv(vae / "quant_conv", moments, moments, {1, 1}));
}

Tensor VaeEncoder::operator()(const Tensor& images) const {
  Tensor x = images;
  for (const auto& layer : layers_) x = layer(x);
  return x.narrow(1, 0, latent_channels_);
}

}  // namespace kinema::vpp
