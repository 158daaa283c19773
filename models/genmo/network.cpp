#include "models/genmo/network.h"

#include "engine/autograd/autograd.h"
#include "engine/ops/ops.h"
#include "models/genmo/statistics.h"

namespace kinema::genmo {
namespace {

constexpr int64_t kPointWidth = 32;

/// So that a condition does nothing at first.
nn::Linear silent(const nn::Scope& s, int64_t in, int64_t out) {
  return {s, in, out, {.init = nn::constant(0), .bias_init = nn::constant(0)}};
}

/// `last` is the second layer's place in the authors' sequence.
nn::Mlp silent_mlp(const nn::Scope& s, int64_t in, int64_t width, int last, double dropout) {
  return {.up = {s / 0, in, width},
          .activation = silu,
          .down = silent(s / last, width, width),
          .hidden_dropout = {s, dropout}};
}

struct NormAndLinear {
  NormAndLinear(const nn::Scope& s, int64_t in, int64_t width) : norm(s / 0, in), out(silent(s / 1, in, width)) {}
  Tensor operator()(const Tensor& x) const { return out(norm(x)); }

  nn::LayerNorm norm;
  nn::Linear out;
};

struct NormedConv {
  NormedConv(const nn::Scope& conv_scope, const nn::Scope& norm_scope, int64_t in, int64_t out, int64_t stride)
      : conv(conv_scope, in, out, {.kernel = {15}, .window = {.stride = {stride}, .padding = {7}}}),
        norm(norm_scope, out) {}
  Tensor operator()(const Tensor& x) const { return norm(conv(x)); }

  nn::Conv conv;
  nn::BatchNorm norm;
};

struct AudioBlock {
  AudioBlock(const nn::Scope& s, int64_t in, int64_t out, int64_t stride, double dropout_rate)
      : scope(s),
        first(s / "conv1", s / "bn1", in, out, stride),
        second(s / "conv2", s / "bn2", out, out, 1),
        rate(dropout_rate) {
    if (stride != 1 || in != out) shortcut.emplace(s / "downsample.0", s / "downsample.1", in, out, stride);
  }

  Tensor operator()(const Tensor& x) const {
    // Dropout numbers its elements in row-major order, so it is shown the order of memory.
    const Tensor hidden = dropout(leaky_relu(first(x), 0.01).transpose(1, 2), scope.dropout(rate)).transpose(1, 2);
    return leaky_relu(second(hidden) + (shortcut ? (*shortcut)(x) : x), 0.01);
  }

  nn::Scope scope;
  NormedConv first, second;
  std::optional<NormedConv> shortcut;
  double rate;
};

}  // namespace

Network::Network(const nn::Scope& s, const ModelConfig& c)
    : config_(c),
      unseen_(c.takes("obs") ? s.parameter("learned_pos_params", {kCocoKeypoints, kPointWidth}, nn::normal(1))
                             : Tensor()),
      denoiser(s / kDenoiserScope, c) {
  const int64_t width = c.latent_dim;
  if (c.takes("obs")) {
    embed_point_ = {s / "learned_pos_linear", 2, kPointWidth};
    embedders_["obs"] = timm_mlp(s / "embed_noisyobs", kCocoKeypoints * kPointWidth, 2 * width, width, gelu, c.dropout);
  }
  if (c.takes("f_cliffcam")) embedders_["f_cliffcam"] = silent_mlp(s / "cliffcam_embedder", 3, width, 3, c.dropout);
  if (c.takes("f_imgseq")) embedders_["f_imgseq"] = NormAndLinear(s / "imgseq_embedder", c.imgseq_dim, width);
  if (c.takes("f_cam_angvel")) {
    embedders_["f_cam_angvel"] = [layers = silent_mlp(s / "cam_angvel_embedder", 6, width, 3, c.dropout),
                                  normalizes = c.normalize_cam_angvel, mean = constant(kCameraTurnMean, s.device()),
                                  deviation = constant(kCameraTurnDeviation, s.device())](const Tensor& turn) {
      return layers(normalizes ? (turn - mean) / deviation : turn);
    };
  }
  if (c.takes("encoded_music"))
    embedders_["encoded_music"] =
        timm_mlp(s / "music_embedder", c.encoded_music_dim, 2 * width, width, gelu, c.dropout);
  if (c.takes("encoded_audio")) {
    const Dims& sizes = c.audio_channels;
    const int64_t channels[]{1, sizes[0], sizes[0], sizes[0], sizes[1], sizes[1], sizes[2]},
        strides[]{5, 6, 1, 5, 1, 4};
    for (int i = 0; i < 6; ++i)
      audio_blocks_.emplace_back(
          AudioBlock(s / "audio_encoder" / i, channels[i], channels[i + 1], strides[i], c.dropout));
    embedders_["encoded_audio"] = NormAndLinear(s / "audio_embedder", sizes[2], width);
  }

  require(!c.in_attr.empty(), "model.in_attr must name at least one condition");
  for (const std::string& name : c.in_attr) {
    require(embedders_.contains(name), "model.in_attr has '", name,
            "': expected obs, f_cliffcam, f_imgseq, f_cam_angvel, encoded_music or encoded_audio");
    if (c.use_cond_exists_as_input && name != "obs")
      with_presence_[name] = silent_mlp(s / "cond_exists_embedder" / name, width + 1, width, 2, 0);
  }
}

Tensor Network::encode_audio(const Tensor& samples) const {
  const auto encode = [this](Tensor x) {
    for (const Embedder& block : audio_blocks_) x = block(x);
    return x;
  };
  // Its activations would be 6% of all that a step keeps. Making them again takes 1% of the step's time.
  return recompute(encode, samples.unsqueeze(1)).transpose(1, 2);
}

Tensor Network::embed_keypoints(const Tensor& points, const Tensor& seen) const {
  const Tensor chosen = (seen > 0).unsqueeze(-1);
  return embedders_.at("obs")(where(chosen, embed_point_(where(chosen, points, 0)), unseen_).flatten(-2));
}

Tensor Network::embed(const Conditions& conditions) const {
  Tensor total;
  for (const std::string& name : config_.in_attr) {
    const Tensor value = conditions.find(name), &present = conditions.at("has/" + name);
    Tensor feature = name == "obs" ? embed_keypoints(value, present)
                     : value.defined()
                         ? embedders_.at(name)(value) * present.unsqueeze(-1)
                         : zeros({present.size(0), present.size(1), config_.latent_dim}, DType::f32, present.device());
    if (with_presence_.contains(name)) feature = with_presence_.at(name)(cat({feature, present.unsqueeze(-1)}, -1));
    total = total.defined() ? total + feature : feature.to(DType::f32);
  }
  return total;
}

}  // namespace kinema::genmo
