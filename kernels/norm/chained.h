// Layer norm in one pass with the chain beside it. The step compiler makes these, for a GPU.
#pragma once

#include "kernels/norm/norm.h"
#include "kernels/pointwise/chain.h"

namespace kinema::kernels {

/// The chain, which has the norm's sizes and no sums, and then the norm of what one of its steps stores.
struct ChainThenNorm {
  static constexpr std::string_view kName = "chain_then_norm";
  PointwiseChain chain;
  int step;
  LayerNormForward norm;  ///< without `x` or a residual

  LayerNormForward norm_alone() const {
    LayerNormForward alone = norm;
    alone.x = chain.steps[step].out;
    return alone;
  }

  std::string label() const { return chain.ops + "+layer_norm"; }
  void operands(auto& use) { chain.operands(use), norm.operands(use); }
  int64_t bytes() const { return bytes_in(chain, norm); }
};

/// The norm's backward pass, and then the chain, which has its sizes.
struct NormBackwardThenChain {
  static constexpr std::string_view kName = "norm_backward_then_chain";
  LayerNormBackward norm;
  PointwiseChain chain;
  int ds, dx;  ///< the chain's inputs that are these, and have no views; or -1

  PointwiseChain chain_alone() const {
    PointwiseChain alone = chain;
    if (ds >= 0) alone.inputs[ds].view = norm.ds;
    if (dx >= 0) alone.inputs[dx].view = norm.dx;
    return alone;
  }

  std::string label() const { return "layer_norm_backward+" + chain.ops; }
  void operands(auto& use) { norm.operands(use), chain.operands(use); }
  int64_t bytes() const { return bytes_in(norm, chain); }
};

}  // namespace kinema::kernels
