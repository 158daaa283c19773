#include "engine/nn/lora.h"

#include <algorithm>

#include "engine/core/precision.h"
#include "engine/ops/matmul.h"
#include "engine/ops/pointwise.h"

namespace kinema::nn {
namespace {

constexpr const char *kA = "lora_A.weight", *kB = "lora_B.weight", *kScale = "lora_scale";

bool is_of_adapter(const std::string& key) { return key.ends_with(kA) || key.ends_with(kB) || key.ends_with(kScale); }

}  // namespace

Tensor Adapter::added_to(const Tensor& weight) const {
  const PrecisionScope exact(Precision::fp32);
  return weight + matmul(b, a) * scale;
}

void add_lora(const Weights& weights, const std::function<bool(const std::string& layer)>& chosen,
              const LoraOptions& options) {
  const StateDict state = weights.state_dict();
  for (const auto& [layer, adapter] : weights.adapters()) {
    if (!chosen(layer)) continue;
    const Scope s = weights.root() / layer;
    const Dims& shape = state.at((s / "weight").name()).shape();
    adapter->a = s.parameter(kA, {options.rank, shape[1]}, fan_in_uniform(shape[1]));
    adapter->b = s.parameter(kB, {shape[0], options.rank}, constant(0));
    adapter->scale = options.alpha / static_cast<double>(options.rank);
    s.frozen(kScale, full({}, adapter->scale));
  }
}

bool has_lora(const StateDict& state) { return std::ranges::any_of(state, is_of_adapter, &StateDict::Entry::first); }

StateDict merge_lora(const StateDict& state) {
  StateDict merged;
  for (const auto& [key, tensor] : state) {
    if (is_of_adapter(key)) continue;
    const std::string layer = key.substr(0, key.rfind('.') + 1);
    if (key != layer + "weight" || !state.contains(layer + kA)) {
      merged.set(key, tensor);
      continue;
    }
    const Adapter adapter{state.at(layer + kA), state.at(layer + kB), state.at(layer + kScale).item()};
    merged.set(key, adapter.added_to(tensor));
  }
  return merged;
}

}  // namespace kinema::nn
