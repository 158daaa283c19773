// Attention whose scores are relu(q) . relu(k), without a softmax, so that its cost is linear in the length.
//
// For one head of size d, let Q and K be the rectified queries and keys, and V the values with a column of ones
// appended. With S = K^T V, which is d by d + 1, and N = Q S, the result is N's first d columns over (its last +
// epsilon).
//
// Views are f32, bf16 or f16. The arithmetic is f32: a query of zeros has gradients near 1 / epsilon until its ReLU.
#pragma once

#include "kernels/common/view.h"

namespace kinema::kernels {

/// Of one product with S.
inline double linear_attention_flops(const View& y) { return 2.0 * static_cast<double>(y.numel() * (y.size(3) + 1)); }

struct LinearAttentionForward {
  static constexpr std::string_view kName = "linear_attention_forward";
  View y;    ///< [batch, length, heads, d]
  View qkv;  ///< [batch, length, heads, 3, d]
  float epsilon;

  void operands(auto& use) { use.writes(y).reads(qkv); }
  double flops() const { return 2 * linear_attention_flops(y); }
  int64_t bytes() const { return bytes_in(y, qkv); }
};

/// Makes S and N again. With G the gradient of N:  dQ = G S^T,  dS = Q^T G,  dK = V dS^T,  dV = K dS.
struct LinearAttentionBackward {
  static constexpr std::string_view kName = "linear_attention_backward";
  View dqkv, dy, qkv;
  float epsilon;

  void operands(auto& use) { use.writes(dqkv).reads(dy, qkv); }
  double flops() const { return 4 * linear_attention_flops(dy); }
  int64_t bytes() const { return bytes_in(dqkv, dy, qkv); }
};

}  // namespace kinema::kernels
