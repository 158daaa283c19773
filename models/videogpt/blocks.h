// What VideoGPT's networks share.
#pragma once

#include "engine/nn/attention.h"
#include "models/videogpt/variant.h"

namespace kinema::videogpt {

/// A cubic convolution whose output is the input's size over the stride. An odd padding has its larger half first.
nn::Conv same_conv(const nn::Scope& s, int64_t in, int64_t out, int64_t kernel, const Dims& stride = {1, 1, 1},
                   bool bias = true);

/// Spends a total stride on successive layers: each halves the axes that still need it.
class Halvings {
 public:
  /// `what` names the setting, for the error if an entry is not a power of two.
  Halvings(const Dims& total, std::string_view what);

  bool done() const { return remaining_.product() == 1; }
  /// The next layer's stride.
  Dims take();
  /// Accounts for a layer whose stride is fixed. False if that is more than was left.
  bool spend(const Dims& stride);

 private:
  Dims remaining_;
};

/// One small table an axis; a position's embedding is its rows of them, concatenated.
class PositionEmbedding {
 public:
  PositionEmbedding() = default;
  PositionEmbedding(const nn::Scope& s, const Dims& grid, int64_t width, Variant variant);

  /// [grid..., width]
  Tensor operator()() const;

 private:
  Dims grid_;
  std::vector<Tensor> tables_;
};

struct AttentionSizes {
  int64_t width, context_width;
  int64_t heads, key_size, value_size;
  bool out_bias;
  int64_t out_fan;  ///< the output projection starts as N(0, 1 / out_fan)
};

/// Attention with the projections `w_qs`, `w_ks`, `w_vs` and `fc`.
nn::Attention make_attention(const nn::Scope& s, const AttentionSizes& sizes);

}  // namespace kinema::videogpt
