#include "models/metrics/lpips.h"

#include <cmath>

#include "engine/compiler/compiler.h"
#include "engine/core/precision.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/reduce.h"

namespace kinema {
namespace {

constexpr int kTaps = 5;

struct SliceShape {
  int64_t width, pool, kernel, stride, padding;
  Dims layers;  ///< the convolutions' numbers in torchvision's `features`
};

const SliceShape kVgg[kTaps] = {{64, 0, 3, 1, 1, {0, 2}},
                                {128, 2, 3, 1, 1, {5, 7}},
                                {256, 2, 3, 1, 1, {10, 12, 14}},
                                {512, 2, 3, 1, 1, {17, 19, 21}},
                                {512, 2, 3, 1, 1, {24, 26, 28}}};
const SliceShape kAlexnet[kTaps] = {{64, 0, 11, 4, 2, {0}},
                                    {192, 3, 5, 1, 2, {3}},
                                    {384, 3, 3, 1, 1, {6}},
                                    {256, 0, 3, 1, 1, {8}},
                                    {256, 0, 3, 1, 1, {10}}};

std::string head_name(int tap) { return concat("lin", tap, ".model.1.weight"); }

Tensor by_channel(const std::vector<float>& values) { return from_vector(values).reshape({1, 3, 1, 1}); }

}  // namespace

Lpips::Lpips(const nn::Scope& s, Trunk trunk, Dims widths)
    : trunk_(trunk),
      shift_(s.buffer("scaling_layer.shift", by_channel({-0.030F, -0.088F, -0.188F}))),
      scale_(s.buffer("scaling_layer.scale", by_channel({0.458F, 0.448F, 0.450F}))),
      slices_(kTaps) {
  int64_t channels = 3;
  for (int tap = 0; tap < kTaps; ++tap) {
    const auto& [width, pool, kernel, stride, padding, layers] = (trunk == Trunk::vgg ? kVgg : kAlexnet)[tap];
    if (widths.size() == tap) widths.push_back(width);
    slices_[tap].pool = pool;
    for (int64_t layer : layers) {
      slices_[tap].convs.emplace_back(s / concat("net.slice", tap + 1) / layer, channels, widths[tap],
                                      nn::Conv::Options{.kernel = {kernel, kernel}, .window = {{stride}, {padding}}});
      channels = widths[tap];
    }
  }
  for (int tap = 0; tap < kTaps; ++tap) {
    const auto width = static_cast<double>(widths[tap]);
    slices_[tap].head = s.parameter(head_name(tap), {1, widths[tap], 1, 1}, nn::constant(1 / width));
    slices_[tap].unit_gain = full({widths[tap]}, 1 / std::sqrt(width), DType::f32, s.device());
    slices_[tap].no_bias = zeros_like(slices_[tap].unit_gain);
  }
}

Lpips Lpips::with_weights(Trunk trunk, const StateDict& weights, Device device, std::string_view source) {
  Dims widths;
  for (int tap = 0; tap < kTaps; ++tap) {
    require(weights.contains(head_name(tap)), source, " lacks ", head_name(tap), ", one of LPIPS's heads");
    widths.push_back(weights.at(head_name(tap)).numel());
  }
  const nn::Weights own({.device = device, .frozen = true});
  Lpips network(own.root(), trunk, widths);
  StateDict all{{"scaling_layer.shift", network.shift_.clone()}, {"scaling_layer.scale", network.scale_.clone()}};
  all.merge(weights);
  own.load(all, source);
  return network;
}

Tensor Lpips::Slice::operator()(Tensor x) const {
  if (pool > 0) x = max_pool(x, {pool, pool}, {.stride = {2}});
  for (const nn::Conv& conv : convs) x = relu(conv(x));
  return x;
}

/// [batch, H, W, channels]. The published f / (|f| + 1e-10) has no derivative at 0; f / hypot(|f|, 1e-10) has, differs
/// from it by less than rounding wherever a feature fires, and is one fused kernel.
Tensor Lpips::Slice::unit_vectors(const Tensor& x) const {
  return rms_norm(x.movedim(1, -1), unit_gain, no_bias, {.epsilon = 1e-20 / static_cast<double>(x.size(1))});
}

Tensor Lpips::operator()(const Tensor& a, const Tensor& b) const {
  require(a.rank() == 4 && a.shape() == b.shape() && a.size(1) == 3 &&
              std::min(a.size(2), a.size(3)) >= smallest_side(trunk_),
          "LPIPS compares RGB images of one size, at least ", smallest_side(trunk_), " pixels a side, got ", a, " and ",
          b);
  const PrecisionScope wide(current_precision() == Precision::fp32 ? Precision::fp32 : Precision::tf32);
  Tensor first = (a.to(DType::f32) - shift_) / scale_, second = (b.to(DType::f32) - shift_) / scale_, distance;
  compiler_for(a.device())([&] {
    for (const Slice& slice : slices_) {
      first = slice(first);
      second = slice(second);
      const Tensor squares = sum_of_squares(slice.unit_vectors(first) - slice.unit_vectors(second), {1, 2});
      const Tensor term = sum(squares * slice.head.flatten(), {1}) / (first.size(2) * first.size(3));
      distance = distance.defined() ? distance + term : term;
    }
  });
  return distance;
}

}  // namespace kinema
