// The transformer that predicts clean motion from noisy motion, the embedded conditions and text.
#pragma once

#include <optional>

#include "engine/nn/layers.h"
#include "engine/nn/sinusoid.h"
#include "models/genmo/band.h"
#include "models/genmo/config.h"

namespace kinema::genmo {

/// timm's, with dropout after each of its layers.
nn::Mlp timm_mlp(const nn::Scope& s, int64_t in, int64_t hidden, int64_t out, Tensor (*activation)(const Tensor&),
                 double dropout = 0);

struct Text {
  Tensor embedding;  ///< [batch, tokens, encoded_text_dim]
  Tensor covers;     ///< [frames, 1]: 1 where the text applies, else 0. Left out, it applies everywhere
  std::vector<Tensor> keys_and_values;  ///< for each block, if Denoiser::prepare has worked them out
};

/// Texts [count, tokens, width] for one sequence, each from `starts` to `ends` as shares of its length.
std::vector<Text> texts_on_windows(const Tensor& embeddings, const Tensor& starts, const Tensor& ends, int64_t frames);

/// Each is f32 [batch, frames, ...].
struct Prediction {
  Tensor motion;    ///< encoded
  Tensor camera;    ///< the scale and offset of the body in its box
  Tensor contacts;  ///< logits that the contact joints are still
  Tensor context;   ///< what the three were read from
};

class Denoiser {
 public:
  Denoiser(const nn::Scope& s, const ModelConfig& config);

  /// noisy [batch, frames, 151]; timestep and length [batch]; conditions [batch, frames, latent_dim].
  Prediction operator()(const Tensor& noisy, const Tensor& timestep, const Tensor& conditions, const Tensor& length,
                        const std::vector<Text>& texts) const;

  /// For a text that many calls will read.
  void prepare(Text& text) const;

  /// Sines and cosines in alternation: [...] to [..., latent_dim].
  Tensor position_code(const Tensor& positions) const { return sinusoid_(positions); }

 private:
  struct MotionBlock {
    MotionBlock(const nn::Scope& s, const ModelConfig& config);
    Tensor operator()(const Tensor& x, const Band& band, AttentionOptions options) const;

    nn::Dropout attention_dropout;
    Tensor gate_attention, gate_mlp;
    nn::LayerNorm norm1;
    nn::Linear query, key, value, out;
    nn::LayerNorm norm2;
    nn::Mlp mlp;
  };

  struct TextBlock {
    TextBlock(const nn::Scope& s, const ModelConfig& config);
    Tensor operator()(const Tensor& x, const std::vector<Text>& texts, size_t index) const;
    Tensor project(const Tensor& x, int64_t first_part, int64_t parts) const;

    nn::Dropout attention_dropout;
    int64_t heads;
    Tensor gate_attention, gate_mlp;
    nn::LayerNorm norm2;
    Tensor in_weight, in_bias;
    nn::Linear out;
    nn::LayerNorm norm3;
    nn::Mlp mlp;
  };

  static std::vector<std::optional<TextBlock>> make_text_blocks(const nn::Scope& s, const ModelConfig& config);
  /// 0, 1, ..., count - 1, without a copy from the host unless it is the longest yet.
  Tensor first(int64_t count) const;
  Tensor embed(const Text& text) const;

  // In the order of the authors' parameters, by which their optimiser's state is numbered.
  ModelConfig config_;
  std::vector<MotionBlock> blocks_;
  nn::Mlp embed_timestep_;
  nn::Linear embed_text_;
  std::vector<std::optional<TextBlock>> text_blocks_;
  nn::Mlp motion_head_, camera_head_, contact_head_;
  nn::Linear embed_;

  nn::Sinusoid sinusoid_;
  mutable Tensor counting_;
  Tensor rotary_, camera_mean_, camera_deviation_;
  mutable std::optional<Band> band_;  ///< for the last length
};

}  // namespace kinema::genmo
