#include "models/genmo/denoiser.h"

#include <charconv>

#include "engine/ops/ops.h"
#include "models/genmo/statistics.h"

namespace kinema::genmo {
namespace {

constexpr double kNormEpsilon = 1e-6;

Tensor gate(const nn::Scope& s, std::string_view name, int64_t width) {
  return s.parameter(name, {1, 1, width}, nn::constant(0));
}

nn::Mlp feed_forward(const nn::Scope& s, const ModelConfig& c) {
  const auto hidden = static_cast<int64_t>(static_cast<double>(c.latent_dim) * c.mlp_ratio);
  return timm_mlp(s / "mlp", c.latent_dim, hidden, c.latent_dim, gelu_tanh, c.dropout);
}

bool attends_to_text(const std::string& mode, int64_t layer) {
  if (mode == "all" || mode == "none") return mode == "all";
  if (mode == "first") return layer == 0;
  constexpr std::string_view kEvery = "every_";
  int64_t period = 0;
  const char* end = mode.data() + mode.size();
  require(
      mode.starts_with(kEvery) && std::from_chars(mode.data() + kEvery.size(), end, period).ptr == end && period > 0,
      "model.text_encoder_mode must be all, first, none or every_N, got '", mode, "'");
  return layer % period == 0;
}

const ModelConfig& checked(const ModelConfig& c) {
  require(c.latent_dim % (2 * c.num_heads) == 0, "model.latent_dim (", c.latent_dim, ") must be a multiple of twice ",
          "model.num_heads (", c.num_heads, "), since rotary embedding turns pairs");
  return c;
}

}  // namespace

nn::Mlp timm_mlp(const nn::Scope& s, int64_t in, int64_t hidden, int64_t out, Tensor (*activation)(const Tensor&),
                 double dropout) {
  return {.up = {s / "fc1", in, hidden},
          .activation = activation,
          .down = {s / "fc2", hidden, out},
          .hidden_dropout = {s, dropout},
          .output_dropout = {s, dropout}};
}

std::vector<Text> texts_on_windows(const Tensor& embeddings, const Tensor& starts, const Tensor& ends, int64_t frames) {
  const auto frame_at = [&](const Tensor& share) {
    return std::nearbyint(static_cast<float>(share.item()) * static_cast<float>(frames));
  };
  const Tensor frame = arange(frames, embeddings.device()).unsqueeze(1);
  std::vector<Text> texts;
  for (int64_t i = 0; i < embeddings.size(0); ++i) {
    const Tensor covers = (frame >= frame_at(starts[i])).to(DType::f32) * (frame < frame_at(ends[i]));
    texts.push_back({embeddings.narrow(0, i, 1), covers});
  }
  return texts;
}

Denoiser::MotionBlock::MotionBlock(const nn::Scope& s, const ModelConfig& c)
    : attention_dropout{s / "attn", c.dropout},
      gate_attention(gate(s, "gate_msa", c.latent_dim)),
      gate_mlp(gate(s, "gate_mlp", c.latent_dim)),
      norm1(s / "norm1", c.latent_dim, kNormEpsilon),
      query(s / "attn.query", c.latent_dim, c.latent_dim),
      key(s / "attn.key", c.latent_dim, c.latent_dim),
      value(s / "attn.value", c.latent_dim, c.latent_dim),
      out(s / "attn.proj", c.latent_dim, c.latent_dim),
      norm2(s / "norm2", c.latent_dim, kNormEpsilon),
      mlp(feed_forward(s, c)) {}

Tensor Denoiser::MotionBlock::operator()(const Tensor& x, const Band& band, AttentionOptions options) const {
  options.dropout = attention_dropout.options();
  const Tensor h = norm1(x);
  const Tensor attended = x + gate_attention * out(band.attend(query(h), key(h), value(h), options));
  return attended + gate_mlp * mlp(norm2(attended));
}

Denoiser::TextBlock::TextBlock(const nn::Scope& s, const ModelConfig& c)
    : attention_dropout{s / "cross_attn", c.dropout},
      heads(c.num_heads),
      gate_attention(gate(s, "gate_cross_attn", c.latent_dim)),
      gate_mlp(gate(s, "gate_mlp", c.latent_dim)),
      norm2(s / "norm2", c.latent_dim, kNormEpsilon),
      // Xavier's bound, sqrt(6 / 4 width).
      in_weight(s.parameter("cross_attn.in_proj_weight", {3 * c.latent_dim, c.latent_dim},
                            [](const std::string& name, const Dims& shape, Device device) {
                              return nn::fan_in_uniform(shape[1])(name, shape, device) * std::sqrt(1.5);
                            })),
      in_bias(s.parameter("cross_attn.in_proj_bias", {3 * c.latent_dim}, nn::constant(0))),
      out(s / "cross_attn.out_proj", c.latent_dim, c.latent_dim, {.bias_init = nn::constant(0)}),
      norm3(s / "norm3", c.latent_dim, kNormEpsilon),
      mlp(feed_forward(s, c)) {}

/// The parts are the queries, the keys and the values.
Tensor Denoiser::TextBlock::project(const Tensor& x, int64_t first_part, int64_t parts) const {
  const int64_t start = first_part * x.size(-1), count = parts * x.size(-1);
  return linear(x, in_weight.narrow(0, start, count), {in_bias.narrow(0, start, count)});
}

Tensor Denoiser::TextBlock::operator()(const Tensor& x, const std::vector<Text>& texts, size_t index) const {
  const int64_t width = x.size(-1);
  const Tensor query = project(norm2(x), 0, 1);
  Tensor attended = x;
  for (const Text& text : texts) {
    const Tensor pairs = text.keys_and_values.empty() ? project(text.embedding, 1, 2) : text.keys_and_values[index];
    const Tensor read = out(attend_by_heads(query, pairs.narrow(-1, 0, width), pairs.narrow(-1, width, width), heads,
                                            {.dropout = attention_dropout.options()}));
    attended = attended + gate_attention * (text.covers.defined() ? read * text.covers : read);
  }
  return attended + gate_mlp * mlp(norm3(attended));
}

std::vector<std::optional<Denoiser::TextBlock>> Denoiser::make_text_blocks(const nn::Scope& s, const ModelConfig& c) {
  std::vector<std::optional<TextBlock>> blocks(c.num_layers);
  for (int64_t i = 0; i < c.num_layers; ++i) {
    if (attends_to_text(c.text_encoder_mode, i) && c.encode_text) blocks[i].emplace(s / i, c);
  }
  return blocks;
}

Denoiser::Denoiser(const nn::Scope& s, const ModelConfig& c)
    : config_(checked(c)),
      blocks_(nn::repeat<MotionBlock>(s / "blocks", c.num_layers, c)),
      embed_timestep_{{s / "embed_timestep.time_embed.0", c.latent_dim, c.latent_dim},
                      silu,
                      {s / "embed_timestep.time_embed.2", c.latent_dim, c.latent_dim}},
      embed_text_(c.encode_text ? nn::Linear(s / "embed_text", c.encoded_text_dim, c.latent_dim) : nn::Linear()),
      text_blocks_(make_text_blocks(s / "text_encoder_layers", c)),
      motion_head_(timm_mlp(s / "final_layer", c.latent_dim, c.latent_dim, kChannels, gelu)),
      camera_head_(timm_mlp(s / "pred_cam_head", c.latent_dim, c.latent_dim, 3, gelu)),
      contact_head_(timm_mlp(s / "static_conf_head", c.latent_dim, c.latent_dim, kContacts, gelu)),
      embed_(s / "add_cond_linear", c.latent_dim + kChannels, c.latent_dim),
      sinusoid_(c.latent_dim, s.device(), {.interleaved = true}),
      counting_(arange(std::max(Band::kWindowsPerSegment * c.max_len, c.max_text_len), s.device())),
      camera_mean_(constant(kCropCameraMean, s.device())),
      camera_deviation_(constant(kCropCameraDeviation, s.device())) {
  const int64_t pairs = c.latent_dim / c.num_heads / 2;
  rotary_ = rotary_table(counting_, pow(1e4, arange(pairs, s.device()).to(DType::f64) / -pairs));
}

Tensor Denoiser::first(int64_t count) const {
  if (count > counting_.size(0)) counting_ = arange(count, counting_.device());
  return counting_.narrow(0, 0, count);
}

Tensor Denoiser::embed(const Text& text) const {
  const Tensor tokens = embed_text_(text.embedding);
  return config_.use_text_pos_enc ? tokens + position_code(first(tokens.size(1))) : tokens;
}

void Denoiser::prepare(Text& text) const {
  if (!config_.encode_text) return;
  const Tensor tokens = embed(text);
  text.keys_and_values.clear();
  for (const auto& block : text_blocks_)
    text.keys_and_values.push_back(block ? block->project(tokens, 1, 2) : Tensor());
}

Prediction Denoiser::operator()(const Tensor& noisy, const Tensor& timestep, const Tensor& conditions,
                                const Tensor& length, const std::vector<Text>& texts) const {
  const int64_t frames = noisy.size(1);
  if (!band_ || band_->frames() != frames) band_.emplace(frames, config_.max_len, config_.num_heads, noisy.device());
  const Tensor valid = first(frames) < length.unsqueeze(1);

  std::vector<Text> embedded = config_.encode_text ? texts : std::vector<Text>();
  for (Text& text : embedded) {
    if (text.keys_and_values.empty()) text.embedding = embed(text);
  }

  const Tensor time = embed_timestep_(position_code(timestep)).unsqueeze(1);
  Tensor h = embed_(cat({(conditions + time).to(DType::f32), noisy.to(DType::f32)}, -1)).to(DType::f32);
  for (size_t i = 0; i < blocks_.size(); ++i) {
    if (text_blocks_[i]) h = (*text_blocks_[i])(h, embedded, i);
    h = blocks_[i](h, *band_, {.key_valid = valid, .rotary = rotary_});
  }

  Tensor motion = motion_head_(h).to(DType::f32);
  if (config_.avgbeta) {
    const Tensor betas = motion.narrow(-1, kBetasAt, kSmplxBetas);
    const Tensor average = sum(betas * valid.unsqueeze(-1), {1}, true) / length.reshape({-1, 1, 1});
    motion = cat({motion.narrow(-1, 0, kBetasAt), average.expand(betas.shape()),
                  motion.narrow(-1, kOrientAt, kChannels - kOrientAt)},
                 -1);
  }
  const Tensor camera = camera_head_(h) * camera_deviation_ + camera_mean_;
  return {motion, cat({clamp(camera.narrow(-1, 0, 1), 0.25, INFINITY), camera.narrow(-1, 1, 2)}, -1),
          contact_head_(h).to(DType::f32), h};
}

}  // namespace kinema::genmo
