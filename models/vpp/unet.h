// Stable Video Diffusion's spatio-temporal UNet (Blattmann et al., arXiv:2311.15127) as a feature extractor: one pass
// at the highest noise level, which stops part of the way up.
#pragma once

#include <memory>

#include "engine/nn/scope.h"

namespace kinema::vpp {

/// Of the video that the UNet imagines.
inline constexpr int64_t kFrames = 16;

struct UnetConfig {
  int64_t sample_size = 96;
  Dims block_out_channels{320, 640, 1280, 1280}, num_attention_heads{5, 10, 20, 20};
  int64_t layers_per_block = 2;
  int64_t cross_attention_dim = 1024;
  int64_t addition_time_embed_dim = 256;
  int64_t norm_num_groups = 32;
  int64_t latent_channels = 4;

  double sigma_max = 700;
  int64_t fps = 4;
  int64_t extract_layer_idx = 1;  ///< the last up block to run
  bool use_all_layer = true;      ///< the up blocks before it give features too

  int64_t latent_side() const { return sample_size / 3; }
  int64_t feature_channels() const;
  /// Pixels of a frame's features.
  int64_t feature_side() const { return latent_side() >> (2 - extract_layer_idx); }
};

class VideoUnet {
 public:
  VideoUnet(const nn::Scope& s, const UnetConfig& c);

  /// From latents [clips, 4, s, s], noise [clips, kFrames, 4, s, s] and a context [clips, tokens, width], writes
  /// features [clips..., kFrames, side, side, channels], which may have any strides and two axes of clips.
  void extract(const Tensor& features, const Tensor& latents, const Tensor& noise, const Tensor& context) const;

  /// Also declares the weights past the features, which never run.
  static void declare_whole(const nn::Scope& s, UnetConfig c);

 private:
  struct Layers;
  std::shared_ptr<const Layers> layers_;
};

}  // namespace kinema::vpp
