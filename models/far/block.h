// FAR's transformer block, which is DiT's with one modulation a frame.
#pragma once

#include "engine/nn/layers.h"
#include "models/far/config.h"

namespace kinema::far {

/// Consecutive frames that are all long-term, or all in the window.
struct Stream {
  Tensor x;       ///< [batch * frames, tokens of a frame, width]
  Tensor rotary;  ///< [frames * tokens of a frame, head size]
  /// What the frames' times and conditions make of each norm in turn: [batch * frames, thirds or halves of width].
  std::vector<Tensor> modulation;
  int64_t batch = 0;
  bool is_long_term = false;
};

/// Xavier's uniform weights, unless another `init` is given, and a bias of zeros.
nn::Linear make_linear(const nn::Scope& s, int64_t in, int64_t out, nn::Init init = {});
/// A layer norm whose gain and bias are each frame's own.
Tensor modulate(const Tensor& x, const Tensor& shift, const Tensor& scale);

class Block {
 public:
  /// Attention between the streams' tokens, joined. All four are [batch, tokens, heads, head size].
  using Attend = std::function<Tensor(const Tensor& q, const Tensor& k, const Tensor& v)>;

  Block(const nn::Scope& s, const Config& config, int64_t index);

  /// Advances each stream's x. In the last block, long-term frames give only their keys and values.
  void operator()(std::vector<Stream>& streams, const Attend& attend) const;
  /// Appends the weights that only long-term frames use, and those of them that affect nothing.
  void list_long_term(std::vector<Tensor>& used, std::vector<Tensor>& unused) const;

  nn::Linear norm1, norm2;

 private:
  struct Projections {
    nn::Linear q, k, v, out;
    Tensor q_gain, k_gain;
  };

  int64_t index_, heads_;
  bool is_last_;
  Projections window_, long_term_;
  nn::Linear up_, down_;
};

}  // namespace kinema::far
