// Activations are [clips * kFrames, channels, H, W], channels-last, so each regrouping below is a view.
#include "models/vpp/unet.h"

#include <cmath>

#include "engine/core/precision.h"
#include "engine/nn/sinusoid.h"
#include "engine/nn/tokenwise.h"
#include "engine/ops/ops.h"
#include "models/vpp/blocks.h"

namespace kinema::vpp {
namespace {

using nn::LayerNorm;
using nn::Linear;
using nn::Scope;

constexpr int kLevels = 4;

/// MLP(sinusoid(values)), for constants [..., count].
Tensor embed(const Scope& s, const Tensor& values, int64_t code_width, int64_t inner, int64_t out) {
  const Tensor code = nn::Sinusoid(code_width, s.device(), {.cosine_first = true})(values.to(s.device())).flatten(-2);
  const Linear first(s / "linear_1", code.size(-1), inner), second(s / "linear_2", inner, out);
  return second(silu(first(code)));
}

/// The temporal path's share in a block's result.
Tensor temporal_share(const Scope& s) {
  return 1 - sigmoid(s.parameter("time_mixer.mix_factor", {1}, nn::constant(0.5))[0]);
}

/// A block on each frame, then one across the frames. Mixing p with p + branch only scales the branch.
struct VideoResBlock {
  ResBlock spatial, temporal;

  VideoResBlock(const Scope& s, int64_t in, int64_t out, const ResBlock::Options& o)
      : spatial(s / "spatial_res_block", in, out, o),
        temporal(s / "temporal_res_block", out, out, {{3, 1, 1}, o.groups, o.epsilon, o.embedding}) {
    temporal.scale_branch(temporal_share(s));
  }

  Tensor operator()(const Tensor& x) const {
    const Tensor clips = spatial(x).unflatten(0, {-1, kFrames}).transpose(1, 2);
    return temporal(clips).transpose(1, 2).flatten(0, 1);
  }
};

struct FeedForward {
  LayerNorm norm;
  nn::Mlp mlp;

  FeedForward(const Scope& s, const char* norm_name, const char* name, int64_t width)
      : norm(s / norm_name, width),
        mlp{{s / name / "net.0.proj", width, 8 * width}, geglu, {s / name / "net.2", 4 * width, width}} {}

  /// The hidden layer would be the step's largest tensor by far.
  Tensor operator()(const Tensor& x) const {
    constexpr int64_t kMostHidden = 1 << 23, kWorthWeights = 1024;  // tokens that repay reading the weights again
    return nn::tokenwise([&](const Tensor& tokens) { return tokens + mlp(norm(tokens)); }, x,
                         std::max(kMostHidden / mlp.up.weight.size(0), kWorthWeights));
  }
};

/// Puts the weights of layers that read one input side by side, where the compiler makes one GEMM of them with no copy.
void make_neighbours(std::initializer_list<Linear*> layers) {
  std::vector<Tensor> weights;
  for (const Linear* layer : layers) weights.push_back(layer->weight);
  const Tensor all = stack(weights, 0);
  for (int64_t i = 0; Linear * layer : layers) layer->weight = all[i++];
}

/// On tokens [clips, frames, pixels, width].
struct TransformerBlock {
  LayerNorm self_norm, cross_norm;
  nn::Attention self, cross;
  FeedForward feed_forward;

  TransformerBlock(const Scope& s, int64_t width, int64_t heads, int64_t context_width)
      : self_norm(s / "norm1", width),
        cross_norm(s / "norm2", width),
        self(diffusers_attention(s / "attn1", width, width, heads, false)),
        cross(diffusers_attention(s / "attn2", width, context_width, heads, false)),
        feed_forward(s, "norm3", "ff", width) {
    make_neighbours({&self.query, &self.key, &self.value});
    make_neighbours({&cross.key, &cross.value});
  }

  Tensor operator()(int axis, const Tensor& x, const Tensor& context) const {
    // A clip's tokens all read one context, so they are one sequence of queries, and it is projected once.
    const Tensor h = (x + self.along(axis, self_norm(x))).flatten(1, 2);
    return feed_forward(h + cross(cross_norm(h), context)).reshape(x.shape());
  }
};

/// A transformer block over each frame's pixels, then one over each pixel's frames.
struct VideoTransformer {
  static constexpr int kFrameAxis = 1, kPixelAxis = 2;

  nn::GroupNorm norm;
  Linear in, out;
  TransformerBlock spatial, temporal;
  FeedForward before_temporal;
  Tensor frame_code, share;

  VideoTransformer(const Scope& s, int64_t width, int64_t heads, const UnetConfig& c)
      : norm(s / "norm", c.norm_num_groups, width, 1e-6),
        in(s / "proj_in", width, width),
        out(s / "proj_out", width, width),
        spatial(s / "transformer_blocks.0", width, heads, c.cross_attention_dim),
        temporal(s / "temporal_transformer_blocks.0", width, heads, c.cross_attention_dim),
        before_temporal(s / "temporal_transformer_blocks.0", "norm_in", "ff_in", width),
        frame_code(embed(s / "time_pos_embed", arange(kFrames).reshape({kFrames, 1, 1}), width, 4 * width, width)
                       .to(in.weight.dtype())),
        share(temporal_share(s)) {}

  Tensor operator()(const Tensor& x, const Tensor& context) const {
    const auto tokens = [](const Tensor& frames) {
      return frames.flatten(2).transpose(1, 2).unflatten(0, {-1, kFrames});
    };
    const Tensor h = spatial(kPixelAxis, in(tokens(norm(x))), context);
    const Tensor m = temporal(kFrameAxis, before_temporal(h + frame_code), context);
    return (tokens(x) + out(lerp(h, m, share))).flatten(0, 1).transpose(1, 2).reshape(x.shape());
  }
};

/// Repeating each pixel 2x2 and then convolving 3x3 is one transposed 4x4 convolution, with 4/9 of the work.
nn::Conv upsampler(const Scope& s, int64_t width) {
  nn::Conv layer = padded_conv(s, width, width);
  const Tensor taps = from_vector<float>({0, 0, 1, 0, 1, 1, 1, 1, 0, 1, 0, 0}, s.device()).reshape({4, 1, 3, 1});
  const Tensor spread = (taps * taps.reshape({1, 4, 1, 3})).reshape({16, 9});  // which of the 3x3 add up in each tap
  const Tensor wide = matmul(spread, layer.weight.flatten(2).permute({1, 2, 0}));  // [in, 16, out]
  layer.weight = wide.to(layer.weight.dtype()).unflatten(1, {4, 4}).movedim(-1, 1);
  layer.window = {.stride = {2}, .padding = {1}};
  layer.transposed = true;
  return layer;
}

struct Stage {
  VideoResBlock resnet;
  std::optional<VideoTransformer> transformer;

  Tensor operator()(const Tensor& x, const Tensor& context) const {
    return transformer ? (*transformer)(resnet(x), context) : resnet(x);
  }
};

struct Level {
  std::vector<Stage> stages;
  std::optional<nn::Conv> resample;
};

}  // namespace

int64_t UnetConfig::feature_channels() const {
  int64_t channels = 0;
  for (int64_t i = use_all_layer ? 0 : extract_layer_idx; i <= extract_layer_idx; ++i)
    channels += block_out_channels[static_cast<int>(kLevels - 1 - i)];
  return channels;
}

struct VideoUnet::Layers {
  Layers(const Scope& s, const UnetConfig& c)
      : config(c), conv_in(padded_conv(s / "conv_in", 2 * c.latent_channels, c.block_out_channels[0])) {
    constexpr double kMotionBucket = 127;
    int64_t width = c.block_out_channels[0];
    const Tensor embedding =
        embed(s / "time_embedding", from_vector<double>({std::log(c.sigma_max) / 4}), width, 4 * width, 4 * width) +
        embed(s / "add_embedding", from_vector<double>({static_cast<double>(c.fps), kMotionBucket, 0}),
              c.addition_time_embed_dim, 4 * width, 4 * width);

    const auto stage = [&](const Scope& block, int64_t j, int level, int64_t skip, bool attends, double epsilon) {
      const int64_t in = std::exchange(width, c.block_out_channels[level]) + skip;
      Stage made{{block / "resnets" / j, in, width, {{3, 3}, c.norm_num_groups, epsilon, embedding}}};
      if (attends) made.transformer.emplace(block / "attentions" / j, width, c.num_attention_heads[level], c);
      return made;
    };

    std::vector<int64_t> skips{width};
    for (int l = 0; l < kLevels; ++l) {
      const Scope block = s / "down_blocks" / l;
      const bool lowest = l == kLevels - 1;
      Level& level = down.emplace_back();
      for (int64_t j = 0; j < c.layers_per_block; ++j)
        level.stages.push_back(stage(block, j, l, 0, !lowest, lowest ? 1e-5 : 1e-6));
      if (!lowest) level.resample = padded_conv(block / "downsamplers.0.conv", width, width, {3, 3}, 2);
      skips.insert(skips.end(), c.layers_per_block + (lowest ? 0 : 1), width);
    }
    for (int j : {0, 1}) middle.push_back(stage(s / "mid_block", j, kLevels - 1, 0, j == 0, 1e-5));
    for (int i = 0; i <= c.extract_layer_idx; ++i) {
      const Scope block = s / "up_blocks" / i;
      Level& level = up.emplace_back();
      for (int64_t j = 0; j <= c.layers_per_block; ++j, skips.pop_back())
        level.stages.push_back(stage(block, j, kLevels - 1 - i, skips.back(), i > 0, 1e-6));
      if (i + 1 < kLevels) level.resample = upsampler(block / "upsamplers.0.conv", width);
    }
  }

  UnetConfig config;
  nn::Conv conv_in;
  std::vector<Level> down, up;
  std::vector<Stage> middle;
};

VideoUnet::VideoUnet(const Scope& s, const UnetConfig& c) : layers_(std::make_shared<Layers>(s, c)) {}

void VideoUnet::declare_whole(const Scope& s, UnetConfig c) {
  c.extract_layer_idx = kLevels - 1;
  const Layers layers(s, c);
  const nn::GroupNorm norm(s / "conv_norm_out", c.norm_num_groups, c.block_out_channels[0]);
  padded_conv(s / "conv_out", c.block_out_channels[0], c.latent_channels);
}

void VideoUnet::extract(const Tensor& features, const Tensor& latents, const Tensor& noise,
                        const Tensor& context) const {
  const Layers& net = *layers_;
  Tensor x = net.conv_in(cat({noise, latents.to(noise.dtype()).unsqueeze(1).expand(noise.shape())}, 2).flatten(0, 1));
  std::vector<Tensor> skips;
  // The first and largest belong to the levels that the way up never reaches.
  int64_t unwanted = (kLevels - std::ssize(net.up)) * (net.config.layers_per_block + 1);
  const auto keep = [&](const Tensor& skip) {
    if (--unwanted < 0) skips.push_back(skip);
  };
  keep(x);
  for (const Level& level : net.down) {
    for (const Stage& stage : level.stages) keep(x = stage(x, context));
    if (level.resample) keep(x = (*level.resample)(x));
  }
  for (const Stage& stage : net.middle) x = stage(x, context);

  int64_t written = 0;
  for (const Level& level : net.up) {
    for (const Stage& stage : level.stages) {
      x = stage(cat({x, skips.back()}, 1), context);
      skips.pop_back();
    }
    x = (*level.resample)(x);
    if (!net.config.use_all_layer && &level != &net.up.back()) continue;
    // Broadcasting enlarges the coarser features.
    const Tensor part = features.narrow(-1, std::exchange(written, written + x.size(1)), x.size(1));
    const Tensor pixels = x.movedim(1, -1).unflatten(0, part.shape().slice(0, part.rank() - 3));
    part.unflatten(-3, {x.size(2), -1}).unflatten(-2, {x.size(3), -1}).copy_(pixels.unsqueeze(-3).unsqueeze(-2));
  }
}

}  // namespace kinema::vpp
