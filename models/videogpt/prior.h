// VideoGPT's second stage: a causal transformer over a frozen VQ-VAE's codes, in raster order.
#pragma once

#include <memory>

#include "engine/ops/choose.h"
#include "models/videogpt/frame_encoder.h"
#include "models/videogpt/vqvae.h"

namespace kinema::videogpt {

enum class AttentionType { sparse, full };

/// The authors' names. The defaults are their `gpt_small`.
struct PriorConfig {
  Variant variant = Variant::paper;
  int64_t out_features = 512;
  int64_t proj_dim = 128;  ///< the head size; the sibling's is out_features / n_head
  int64_t n_head = 4;
  int64_t n_layer = 8;
  int64_t ff_mult = 4;
  double dropout = 0.2;
  bool checkpoint = false;  ///< recompute self-attention and the feed-forward layers in backward
  AttentionType attn_type = AttentionType::sparse;
  double attn_dropout = 0;
  int64_t block = 32;
  int64_t num_local_blocks = 4;

  int64_t n_cond_frames = 0;
  FrameEncoderConfig frame_encoder;
  int64_t n_classes = 0;  ///< 0: no class conditioning
};

/// What the prior is told. Each part is needed only if the configuration uses it.
struct Condition {
  Tensor video;  ///< [batch, 3, frames, H, W], of which the first n_cond_frames are seen
  Tensor label;  ///< i64 [batch]
};

class Prior {
 public:
  struct Sample {
    Tensor codes;   ///< i64 [batch, t, h, w, books]
    Tensor logits;  ///< [batch, t, h, w, books, codes], before the temperature; only if asked for
  };

  /// It reads `vqvae`'s codebook, and does not train it.
  Prior(const nn::Scope& s, const PriorConfig& config, const Vqvae& vqvae);

  /// For codes [batch, t, h, w, books], the logits of each one given those before it.
  Tensor logits(const Tensor& codes, const Condition& condition) const;

  /// Draws codes one at a time on a cache, from the random draw "uniform".
  Sample sample(int64_t batch, const Condition& condition, double temperature = 1, bool keep_logits = false,
                const Truncation& truncation = {}) const;

 private:
  struct Network;
  std::shared_ptr<const Network> network_;
};

}  // namespace kinema::videogpt
