// The Video Former: a few learned queries a frame gather the video model's features into state tokens.
#pragma once

#include <optional>

#include "engine/nn/attention.h"

namespace kinema::vpp {

struct FormerConfig {
  /// `per_frame` has no attention across frames, and `linear` only projects every feature.
  enum class Kind { across_frames, per_frame, linear };

  Kind kind = Kind::across_frames;
  int64_t condition_dim = 2560, latent_dim = 384;
  int64_t depth = 6, heads = 8, dim_head = 64;
  int64_t num_time_embeds = 16, num_latents = 224;
};

class VideoFormer {
 public:
  VideoFormer(const nn::Scope& s, const FormerConfig& c);

  /// Features [batch, frames, pixels, condition_dim] to state tokens [batch, tokens, latent_dim], frame by frame.
  Tensor operator()(const Tensor& features) const;

 private:
  struct Layer {
    Layer(const nn::Scope& s, const FormerConfig& c);
    Tensor operator()(Tensor x, const Tensor& media) const;

    nn::LayerNorm media_norm, latent_norm;
    nn::Attention gather;
    std::optional<nn::Attention> across_frames;
    nn::LayerNorm mlp_norm;
    nn::Mlp mlp;
  };

  Tensor latents_, frame_code_;
  nn::Linear projection_;  ///< all that the kind `linear` has
  nn::Mlp embed_;
  std::vector<Layer> layers_;
  std::optional<nn::LayerNorm> norm_;
};

}  // namespace kinema::vpp
