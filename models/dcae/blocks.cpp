#include "models/dcae/blocks.h"

#include "engine/ops/grouped_conv.h"
#include "engine/ops/index.h"
#include "engine/ops/linear_attention.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/shuffle.h"

namespace kinema::dcae {
namespace {

using nn::Scope;

Tensor grouped_filter(const Scope& s, int64_t out, int64_t in_each_group, int64_t size) {
  return s.parameter("weight", {out, in_each_group, size, size}, nn::fan_in_uniform(in_each_group * size * size));
}

std::vector<MultiscaleAttention::Scale> make_scales(const Scope& s, int64_t channels, int64_t head_size,
                                                    const Dims& sizes) {
  std::vector<MultiscaleAttention::Scale> scales;
  for (int64_t size : sizes) {
    const Scope own = s / std::ssize(scales);
    scales.push_back(
        {grouped_filter(own / "proj_in", channels, 1, size), grouped_filter(own / "proj_out", channels, head_size, 1)});
  }
  return scales;
}

}  // namespace

nn::Conv conv3(const Scope& s, int64_t in, int64_t out, bool bias, int64_t stride) {
  return {s, in, out, {.kernel = {3, 3}, .window = {.stride = {stride}, .padding = {1}}, .bias = bias}};
}

Norm::Norm(const Scope& s, int64_t channels, NormType type) {
  if (type == NormType::batch) {
    batch_.emplace(s, channels);
  } else {
    rms_.emplace(s, channels, 1e-5, /*has_bias=*/true);
  }
}

Tensor Norm::operator()(const Tensor& x) const {
  return batch_ ? (*batch_)(x) : (*rms_)(x.movedim(1, -1)).movedim(-1, 1);
}

ResBlock::ResBlock(const Scope& s, int64_t channels, NormType norm_type, Nonlinearity nonlinearity)
    : conv1(conv3(s / "conv1", channels, channels)),
      conv2(conv3(s / "conv2", channels, channels, false)),
      norm(s / "norm", channels, norm_type),
      nonlinearity(nonlinearity) {}

Tensor ResBlock::operator()(const Tensor& x) const {
  const Tensor h = nonlinearity == Nonlinearity::relu   ? relu(conv1(x))
                   : nonlinearity == Nonlinearity::silu ? silu(conv1(x))
                   : nonlinearity == Nonlinearity::gelu ? gelu(conv1(x))
                                                        : mish(conv1(x));
  return x.to(DType::f32) + norm(conv2(h));
}

MultiscaleAttention::MultiscaleAttention(const Scope& s, int64_t channels, int64_t head_size, const Dims& sizes,
                                         NormType norm_type)
    : head_size(head_size),
      inner(channels / head_size * head_size),
      to_q(s / "to_q", channels, inner, {.bias = false}),
      to_k(s / "to_k", channels, inner, {.bias = false}),
      to_v(s / "to_v", channels, inner, {.bias = false}),
      scales(make_scales(s / "to_qkv_multiscale", 3 * inner, head_size, sizes)),
      to_out(s / "to_out", inner * (1 + sizes.size()), channels, {.bias = false}),
      norm_out(s / "norm_out", channels, norm_type) {}

Tensor MultiscaleAttention::operator()(const Tensor& x) const {
  const int64_t batch = x.size(0), height = x.size(2), width = x.size(3);
  const Tensor projected = linear(x.movedim(1, -1), cat({to_q.matrix(), to_k.matrix(), to_v.matrix()}, 0));
  std::vector<Tensor> parts{projected};
  for (const auto& [proj_in, proj_out] : scales)
    parts.push_back(grouped_conv(grouped_conv(projected.movedim(-1, 1), proj_in), proj_out).movedim(1, -1));

  // A head is a run of 3 * head_size channels, whichever projections made them: to_q does not give the queries.
  const Tensor heads = (scales.empty() ? projected : cat(parts, -1)).reshape({batch, height * width, -1, 3, head_size});
  const Tensor mixed = relu_linear_attention(heads).reshape({batch, height, width, -1});
  return x.to(DType::f32) + norm_out(to_out(mixed).movedim(-1, 1));
}

GluMbConv::GluMbConv(const Scope& s, int64_t channels)
    : conv_inverted(s / "conv_inverted", channels, 8 * channels, {.kernel = {1, 1}}),
      depth_weight(grouped_filter(s / "conv_depth", 8 * channels, 1, 3)),
      depth_bias((s / "conv_depth").parameter("bias", {8 * channels}, nn::fan_in_uniform(9))),
      conv_point(s / "conv_point", 4 * channels, channels, {.kernel = {1, 1}, .bias = false}),
      norm(s / "norm", channels, NormType::rms) {}

Tensor GluMbConv::operator()(const Tensor& x) const {
  const Tensor wide = grouped_conv(silu(conv_inverted(x)), depth_weight, depth_bias);
  return x.to(DType::f32) + norm(conv_point(swiglu(wide.movedim(1, -1)).movedim(-1, 1)));
}

Down::Down(const Scope& s, int64_t in, int64_t out, bool unshuffles, bool has_shortcut)
    : conv(conv3(s / "conv", in, unshuffles ? ceil_div(out, 4) : out, true, unshuffles ? 1 : 2)),
      unshuffles(unshuffles),
      has_shortcut(has_shortcut) {
  require(!unshuffles || out % 4 == 0, s.name(), " unshuffles into ", out,
          " channels, which must be a multiple of 4 (encoder_block_out_channels)");
  require(!has_shortcut || 4 * in % out == 0, s.name(), " goes from ", in, " to ", out,
          " channels, and its shortcut needs the second to divide 4 times the first (encoder_block_out_channels)");
}

Tensor Down::operator()(const Tensor& x) const {
  if (unshuffles) return pixel_unshuffle(conv(x), has_shortcut ? x : Tensor());
  return has_shortcut ? add_shortcut(conv(x), x) : conv(x);
}

Up::Up(const Scope& s, int64_t in, int64_t out, bool shuffles, bool has_shortcut)
    : conv(conv3(s / "conv", in, shuffles ? 4 * out : out)), shuffles(shuffles), has_shortcut(has_shortcut) {
  require(!has_shortcut || 4 * out % in == 0, s.name(), " goes from ", in, " to ", out,
          " channels, and its shortcut needs the first to divide 4 times the second (decoder_block_out_channels)");
}

Tensor Up::operator()(const Tensor& x) const {
  if (shuffles) return pixel_shuffle(conv(x), has_shortcut ? x : Tensor());
  const Tensor y = conv(upsample_nearest(x));
  return has_shortcut ? add_shortcut(y, x) : y;
}

}  // namespace kinema::dcae
