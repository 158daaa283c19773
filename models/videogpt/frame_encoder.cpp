#include "models/videogpt/frame_encoder.h"

#include <cmath>
#include <optional>

#include "engine/ops/pointwise.h"
#include "models/videogpt/blocks.h"

namespace kinema::videogpt {
namespace {

using nn::Scope;

/// A convolution, then a layer norm over the channels at each position.
struct ConvNorm {
  nn::Conv conv;
  nn::LayerNorm norm;

  ConvNorm(const Scope& conv_scope, const Scope& norm_scope, int64_t in, int64_t out, int64_t kernel,
           const Dims& stride, Variant variant)
      : conv(same_conv(conv_scope / (variant == Variant::paper ? "conv" : ""), in, out, kernel, stride, false)),
        norm(norm_scope / "norm.norm", out) {}

  Tensor operator()(const Tensor& x) const { return norm(conv(x).movedim(1, -1)).movedim(-1, 1); }
};

struct Block {
  std::optional<ConvNorm> shortcut;
  ConvNorm first, second;

  /// Each group's first block has the stride and a projected shortcut, even where nothing changes size.
  Block(const Scope& s, int64_t in, int64_t out, const std::optional<Dims>& start_stride, Variant variant)
      : shortcut(start_stride
                     ? std::optional(ConvNorm(s / "proj_conv", s / "proj_bnr", in, out, 1, *start_stride, variant))
                     : std::nullopt),
        first(s / "conv1", s / "bnr1", in, out, 3, start_stride.value_or(Dims{1, 1, 1}), variant),
        second(s / "conv2", s / "bnr2", out, out, 3, {1, 1, 1}, variant) {}

  /// Unlike the usual ResNet's, the branch ends in a ReLU before the sum.
  Tensor operator()(const Tensor& x) const {
    return relu(relu(second(relu(first(x)))) + (shortcut ? (*shortcut)(x) : x));
  }
};

}  // namespace

struct FrameEncoder::Network {
  ConvNorm stem;
  bool pools;
  std::vector<Block> blocks;
};

FrameEncoder::FrameEncoder(const Scope& s, const FrameEncoderConfig& config, const Dims& frames, Variant variant) {
  require(config.resnet_depth == 18 || config.resnet_depth == 34, "resnet_depth must be 18 or 34, got ",
          config.resnet_depth);
  const auto base = static_cast<int64_t>(64 * config.width_multiplier);
  require(base > 0 && static_cast<double>(base) == 64 * config.width_multiplier,
          "width_multiplier must be a positive multiple of 1/64, got ", config.width_multiplier);

  const Dims& output = config.resnet_output_shape;
  const std::string what = concat("the ratio of the given frames ", frames,
                                  " (n_cond_frames, height, width) to resnet_output_shape ", output);
  Dims total;
  for (int axis = 0; axis < 3; ++axis) {
    require(output.size() == 3 && output[axis] > 0 && frames[axis] % output[axis] == 0, what,
            " must be whole on each axis");
    total.push_back(frames[axis] / output[axis]);
  }
  Halvings strides(total, what);

  const bool large = variant == Variant::paper && frames[2] >= 128;
  auto network = std::make_shared<Network>(Network{
      {s / "stem.0", s / "stem.1", 3, base, large ? 7 : 3, large ? strides.take() : Dims{1, 1, 1}, variant}, large});
  require(!large || strides.spend({1, 2, 2}), what, " must be at least 4 in height and width for frames this wide");

  const Dims widths{base, 2 * base, 4 * base, config.resnet_dim};
  const Dims depths = config.resnet_depth == 34 ? Dims{3, 4, 6, 3} : Dims{2, 2, 2, 2};
  for (int g = 0; g < 4; ++g) {
    const Scope group = s / concat("group", g + 1);
    network->blocks.emplace_back(group / "start_block", widths[std::max(g - 1, 0)], widths[g],
                                 g == 0 ? Dims{1, 1, 1} : strides.take(), variant);
    for (int64_t i = 0; i + 1 < depths[g]; ++i)
      network->blocks.emplace_back(group / "blocks" / i, widths[g], widths[g], std::nullopt, variant);
  }
  require(strides.done(), what, " is more than the ResNet's strides can reach; use fewer frames or a larger output");
  network_ = std::move(network);
}

Tensor FrameEncoder::operator()(const Tensor& frames) const {
  Tensor x = relu(network_->stem(frames));
  if (network_->pools) x = max_pool(x, {3, 3, 3}, {.stride = {1, 2, 2}, .padding = {1}});
  for (const Block& block : network_->blocks) x = block(x);
  return x.movedim(1, -1);
}

}  // namespace kinema::videogpt
