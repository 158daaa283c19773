// CLIP's text tower (Radford et al., arXiv:2103.00020), under Hugging Face's weight names.
#pragma once

#include "engine/nn/attention.h"

namespace kinema::vpp {

struct ClipConfig {
  int64_t vocabulary = 49408, positions = 77;
  int64_t width = 512, inner = 2048, layers = 12, heads = 8;
  int64_t projected = 512;
};

class ClipText {
 public:
  ClipText(const nn::Scope& s, const ClipConfig& c);

  /// Token ids [batch, length] to [batch, length, width]. `valid`, if given, hides keys beside the causal mask.
  Tensor operator()(const Tensor& ids, const Tensor& valid = {}) const;

  struct Layer {
    Layer(const nn::Scope& s, const ClipConfig& c);

    nn::Attention attention;
    nn::LayerNorm attention_norm;
    nn::Mlp mlp;
    nn::LayerNorm mlp_norm;
  };

 private:
  nn::Embedding tokens_;
  Tensor positions_;
  std::vector<Layer> layers_;
  nn::LayerNorm norm_;
};

/// What the video model reads: every token's output, twice over.
class ContextEncoder {
 public:
  ContextEncoder(const nn::Scope& s, const ClipConfig& c, bool position_encoding);

  /// [batch, length] each, to [batch, length, 2 width].
  Tensor operator()(const Tensor& ids, const Tensor& valid) const;

 private:
  ClipText text_;
  Tensor position_code_;
};

/// What the policy reads: the projection of the closing token's output.
class GoalEncoder {
 public:
  GoalEncoder(const nn::Scope& s, const ClipConfig& c);

  /// [batch, length] to [batch, 1, projected].
  Tensor operator()(const Tensor& ids) const;

 private:
  ClipText text_;
  nn::Linear projection_;
};

}  // namespace kinema::vpp
