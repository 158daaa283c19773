// Low-rank adaptation of linear layers (Hu et al., arXiv:2106.09685).
#pragma once

#include "engine/nn/scope.h"

namespace kinema::nn {

/// A layer with it computes as if its weight were weight + scale * b a.
struct Adapter {
  Tensor a, b;  ///< [rank, in] and [out, rank]
  double scale = 0;

  bool empty() const { return !a.defined(); }
  Tensor added_to(const Tensor& weight) const;
};

struct LoraOptions {
  int64_t rank = 8;
  double alpha = 16;  ///< the scale is alpha / rank
};

/// Gives each chosen Linear of a finished network the parameters LAYER.lora_A.weight and LAYER.lora_B.weight, and the
/// constant LAYER.lora_scale. B starts at zero, so the network's results do not change. It freezes nothing.
void add_lora(const Weights& weights, const std::function<bool(const std::string& layer)>& chosen,
              const LoraOptions& options = {});

bool has_lora(const StateDict& state);
/// The state of the same network without adapters: each is added to its layer's weight.
StateDict merge_lora(const StateDict& state);

}  // namespace kinema::nn
