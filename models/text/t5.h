// The encoder of T5 (Raffel et al., 2020) and of its later versions with gated units, under the weight names of Hugging
// Face's transformers.
#pragma once

#include "engine/nn/layers.h"

namespace kinema {

struct T5Config {
  int64_t vocab_size = 32128, d_model = 512, d_kv = 64, d_ff = 2048, num_layers = 6, num_heads = 8;
  int64_t relative_attention_num_buckets = 32, relative_attention_max_distance = 128;
  double layer_norm_epsilon = 1e-6;
  bool gated_gelu = false;  ///< otherwise the feed-forward layers use a ReLU
};

class T5Encoder {
 public:
  T5Encoder(const nn::Scope& s, const T5Config& config);

  /// The last hidden state [tokens, d_model] of one text.
  Tensor operator()(const std::vector<int64_t>& tokens) const;

 private:
  struct Block {
    Block(const nn::Scope& s, const T5Config& config);

    nn::RmsNorm attention_norm, feed_forward_norm;
    nn::Linear query, key, value, out, up, gate, down;
  };

  /// What is added to the scores of every layer: [heads, length, length].
  Tensor position_bias(int64_t length) const;

  T5Config config_;
  nn::Embedding embedding_, bucket_bias_;
  std::vector<Block> blocks_;
  nn::RmsNorm final_norm_;
};

}  // namespace kinema
