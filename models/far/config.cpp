#include "models/far/config.h"

#include <algorithm>
#include <numeric>

#include "kernels/common/error.h"

namespace kinema::far {

Config Config::settled() const {
  constexpr int64_t kLayers[] = {12, 12, 12, 24, 28, 12, 12, 12}, kHeads[] = {12, 12, 16, 16, 18, 12, 12, 16};
  Config c = *this;
  if (c.num_layers == 0) c.num_layers = kLayers[static_cast<int>(type)];
  if (c.num_attention_heads == 0) c.num_attention_heads = kHeads[static_cast<int>(type)];

  const Dims& axes = axes_dims_rope;
  require(axes.size() == 3 && std::all_of(axes.begin(), axes.end(), [](int64_t n) { return n >= 0 && n % 2 == 0; }) &&
              std::accumulate(axes.begin(), axes.end(), int64_t{0}) == attention_head_dim,
          "axes_dims_rope must be three even numbers that add up to attention_head_dim (", attention_head_dim,
          "), got ", axes);
  require(!is_long() || context_patch_size % patch_size == 0, "context_patch_size (", context_patch_size,
          ") must be a multiple of patch_size (", patch_size, ")");
  require(condition == Condition::none || num_classes > 0, "a network that takes labels or actions needs num_classes");
  return c;
}

Config config_of(const StateDict& weights) {
  Config c{.attention_head_dim = weights.at("transformer_blocks.0.attn.norm_q.weight").numel()};
  require(c.attention_head_dim > 0, "these weights' attention heads have no channels");
  c.num_attention_heads = weights.at("x_embedder.weight").size(0) / c.attention_head_dim;
  c.axes_dims_rope = {c.attention_head_dim, 0, 0};
  while (weights.contains(concat("transformer_blocks.", c.num_layers, ".norm1.linear.bias"))) ++c.num_layers;
  if (weights.contains("context_embedder.weight")) c.type = Config::Type::plain_long;
  for (const Config::Condition kind : {Config::Condition::label, Config::Condition::action}) {
    const Tensor table =
        weights.find(concat(kConditionNames[static_cast<int>(kind)], "_embedder.embedding_table.weight"));
    if (!table.defined()) continue;
    c.condition = kind;
    c.num_classes = table.size(0) - 1;
  }
  return c;
}

}  // namespace kinema::far
