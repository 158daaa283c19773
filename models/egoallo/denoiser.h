// EgoAllo's network (Yi et al., "Estimating Body and Hand Motion in an Ego-sensed World", arXiv:2410.03665): a
// transformer that encodes the head's path, and decodes a noisy motion into the clean one.
#pragma once

#include <optional>

#include "engine/nn/attention.h"
#include "engine/nn/sinusoid.h"
#include "models/egoallo/conditioning.h"
#include "models/egoallo/state.h"

namespace kinema::egoallo {

inline constexpr int64_t kTimesteps = 1000;  ///< numbered from 1

struct DenoiserConfig : ConditioningConfig {
  enum class Nonlinearity { gelu, relu };
  enum class Positions { rope, transformer };
  enum class NoiseInput { token, film };
  enum class CrossAttention { kv_from_cond_q_from_x, kv_from_x_q_from_cond };

  int64_t max_t = kTimesteps;
  int64_t d_latent = 512, d_feedforward = 2048, d_noise_emb = 1024;
  int64_t num_heads = 4, encoder_layers = 6, decoder_layers = 6;
  double dropout_p = 0;
  Nonlinearity activation = Nonlinearity::gelu;
  Positions positional_encoding = Positions::rope;
  NoiseInput noise_conditioning = NoiseInput::token;
  CrossAttention xattn_mode = CrossAttention::kv_from_cond_q_from_x;
  bool include_hands = true;
  bool mask_self_attention = true;  ///< the authors mask only cross-attention

  int64_t state_width() const { return parts_of(include_hands).back().end(); }
};

class Denoiser {
 public:
  /// The weights are made in the authors' order, by which their optimiser numbers its state.
  Denoiser(const nn::Scope& s, const DenoiserConfig& config);

  const DenoiserConfig& config() const { return config_; }
  Device device() const { return noise_embedding_.weight.device(); }

  /// The clean state, as f32, from a noisy one [batch, frames, width] and its i64 timesteps [batch].
  Tensor operator()(const Tensor& noisy, const Tensor& timesteps, const Observation& observed) const;

  /// The same in two parts, of which the first does not depend on the noise.
  Tensor embed(const Observation& observed) const;
  Tensor denoise(const Tensor& noisy, const Tensor& timesteps, Tensor path, const Tensor& mask = {}) const;

 private:
  /// Three layers, between a part of the state and the latent.
  struct Perceptron {
    nn::Linear first;
    std::optional<nn::LayerNorm> norm;
    nn::Linear second, third;
  };

  /// Each residual sum is followed by its norm.
  struct Block {
    Block(const nn::Scope& s, const DenoiserConfig& config, bool attends_across);

    nn::Scope scope;
    nn::Attention self;
    nn::LayerNorm self_norm, last_norm;
    Tensor frequencies;
    nn::Attention cross;
    std::optional<nn::LayerNorm> cross_norm;
    nn::Linear up, film, down;
  };

  /// What all blocks are given.
  struct Context {
    Tensor noise;      ///< [batch, d_noise_emb]
    Tensor valid;      ///< optional, [batch, tokens]
    Tensor positions;  ///< [tokens]
    Tensor encoded;    ///< for the decoder
  };

  Tensor activate(const Tensor& x) const;
  Tensor run(const Perceptron& layers, const Tensor& x) const;
  Tensor run(const Block& block, Tensor x, const Context& context) const;
  Tensor positions(int64_t count) const;

  DenoiserConfig config_;
  std::vector<Perceptron> encoders_, decoders_;
  nn::Linear latent_from_cond_, noise_token_;
  nn::Embedding noise_embedding_;
  std::vector<Block> encoder_layers_, decoder_layers_;
  std::optional<nn::Sinusoid> position_code_;
  mutable Tensor positions_;  ///< kept, so that a steady step copies nothing from the host
};

}  // namespace kinema::egoallo
