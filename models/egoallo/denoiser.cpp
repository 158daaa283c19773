#include "models/egoallo/denoiser.h"

#include "engine/ops/index.h"
#include "engine/ops/pointwise.h"

namespace kinema::egoallo {
namespace {

using Config = DenoiserConfig;

nn::Linear projection(const nn::Scope& s, int64_t in, int64_t out) { return {s, in, out, {.bias = false}}; }

/// One for each pair of columns, falling from 1 toward 1 / 10,000.
Tensor frequencies_for(int64_t width) {
  std::vector<float> values(width / 2);
  for (size_t k = 0; k < values.size(); ++k)
    values[k] = static_cast<float>(std::pow(1e4, -2.0 * static_cast<double>(k) / static_cast<double>(width)));
  return from_vector(values);
}

nn::Attention self_attention(const nn::Scope& s, const Config& c) {
  const int64_t d = c.d_latent;
  const nn::Linear all = projection(s / "sattn_qkv_proj", d, 3 * d);
  return {all.outputs(0, d), all.outputs(d, d), all.outputs(2 * d, d), projection(s / "sattn_out_proj", d, d),
          c.num_heads};
}

const Config& checked(const Config& c) {
  require(c.max_t == kTimesteps, "model.max_t must be ", kTimesteps, ", which the noise schedule is made for, got ",
          c.max_t);
  require(c.d_latent % c.num_heads == 0, "model.d_latent (", c.d_latent, ") must be a multiple of model.num_heads (",
          c.num_heads, ")");
  const int64_t head = c.d_latent / c.num_heads;
  if (c.positional_encoding == Config::Positions::rope) {
    require(head % 2 == 0 && head > 2,
            "rope needs an even head width of at least 4, and model.d_latent / model.num_heads is ", head);
  } else {
    require(c.d_latent % 2 == 0, "the transformer's position code needs an even model.d_latent, got ", c.d_latent);
  }
  return c;
}

}  // namespace

Denoiser::Block::Block(const nn::Scope& s, const Config& c, bool attends_across)
    : scope(s),
      self(self_attention(s, c)),
      self_norm(s / "layernorm1", c.d_latent),
      last_norm(s / "layernorm2", c.d_latent) {
  const int64_t d = c.d_latent;
  if (c.positional_encoding == Config::Positions::rope)
    frequencies = s.frozen("rotary_emb.freqs", frequencies_for(d / c.num_heads));
  if (attends_across) {
    const nn::Linear both = projection(s / "xattn_kv_proj", d, 2 * d), query = projection(s / "xattn_q_proj", d, d);
    cross_norm.emplace(s / "xattn_layernorm", d);
    cross = {query, both.outputs(0, d), both.outputs(d, d), projection(s / "xattn_out_proj", d, d), c.num_heads};
  }
  up = {s / "mlp0", d, c.d_feedforward};
  if (c.noise_conditioning == Config::NoiseInput::film)
    film = {s / "mlp_film_cond_proj", c.d_noise_emb, 2 * c.d_feedforward, {.bias = false, .init = nn::constant(0)}};
  down = {s / "mlp1", c.d_feedforward, d};
}

Denoiser::Denoiser(const nn::Scope& s, const Config& config) : config_(checked(config)) {
  const int64_t d = config.d_latent;
  for (const Part& part : parts_of(config.include_hands)) {
    const nn::Scope own = s / "encoders" / part.name;
    encoders_.push_back({{own / 0, part.width, d}, std::nullopt, {own / 2, d, d}, {own / 4, d, d}});
  }
  for (const Part& part : parts_of(config.include_hands)) {
    const nn::Scope own = s / "decoders" / part.name;
    decoders_.push_back({{own / 0, d, d}, nn::LayerNorm(own / 1, d), {own / 3, d, d}, {own / 5, d, part.width}});
  }
  latent_from_cond_ = {s / "latent_from_cond", config.width(), d};
  noise_embedding_ = {s / "noise_emb", kTimesteps, config.d_noise_emb};
  if (config.noise_conditioning == Config::NoiseInput::token)
    noise_token_ = projection(s / "noise_emb_token_proj", config.d_noise_emb, d);
  for (int64_t i = 0; i < config.encoder_layers; ++i)
    encoder_layers_.emplace_back(s / "encoder_layers" / i, config, false);
  for (int64_t i = 0; i < config.decoder_layers; ++i)
    decoder_layers_.emplace_back(s / "decoder_layers" / i, config, true);
  if (config.positional_encoding == Config::Positions::transformer)
    position_code_ = nn::Sinusoid(d, s.device(), {.interleaved = true});
}

Tensor Denoiser::activate(const Tensor& x) const {
  return config_.activation == Config::Nonlinearity::gelu ? gelu(x) : relu(x);
}

Tensor Denoiser::run(const Perceptron& layers, const Tensor& x) const {
  const Tensor h = layers.first(x);
  return layers.third(activate(layers.second(activate(layers.norm ? (*layers.norm)(h) : h))));
}

Tensor Denoiser::run(const Block& block, Tensor x, const Context& context) const {
  const auto dropping = [&](const char* name) { return (block.scope / name).dropout(config_.dropout_p); };
  AttentionOptions options{.key_valid = config_.mask_self_attention ? context.valid : Tensor(),
                           .dropout = dropping("sattn")};
  if (block.frequencies.defined()) options.rotary = rotary_table(context.positions, block.frequencies);
  x = block.self_norm(x + block.self.out(dropout(block.self.attend(x, x, options), dropping("sattn_out"))));

  if (block.cross_norm) {
    options.key_valid = context.valid;
    options.dropout = dropping("xattn");
    const bool swapped = config_.xattn_mode == Config::CrossAttention::kv_from_x_q_from_cond;
    x = (*block.cross_norm)(x + block.cross(swapped ? context.encoded : x, swapped ? x : context.encoded, options));
  }

  Tensor hidden = activate(block.up(x));
  if (block.film.weight.defined()) {
    const Tensor both = block.film(context.noise).to(DType::f32).unflatten(1, {2, -1});
    hidden = layer_norm(hidden, 1 + both.select(1, 0), both.select(1, 1));
  }
  return block.last_norm(x + block.down(dropout(hidden, dropping("mlp"))));
}

Tensor Denoiser::positions(int64_t count) const {
  if (!positions_.defined() || positions_.size(0) < count) positions_ = arange(count, device()).to(DType::f32);
  return positions_.narrow(0, 0, count);
}

Tensor Denoiser::embed(const Observation& observed) const { return latent_from_cond_(conditioning(config_, observed)); }

Tensor Denoiser::operator()(const Tensor& noisy, const Tensor& timesteps, const Observation& observed) const {
  return denoise(noisy, timesteps, embed(observed), observed.mask);
}

Tensor Denoiser::denoise(const Tensor& noisy, const Tensor& timesteps, Tensor path, const Tensor& mask) const {
  require(noisy.rank() == 3 && noisy.size(2) == config_.state_width(), "the denoiser takes [batch, frames, ",
          config_.state_width(), "], got ", noisy);
  const int64_t batch = noisy.size(0), frames = noisy.size(1);
  Tensor x = run(encoders_[0], kParts[0].of(noisy));
  for (size_t i = 1; i < encoders_.size(); ++i) x = x + run(encoders_[i], kParts[i].of(noisy));

  if (position_code_) {
    const Tensor code = (*position_code_)(positions(frames));
    x = x + code;
    path = path + code;
  }
  Context context{noise_embedding_(timesteps - 1), mask};
  if (noise_token_.weight.defined()) {
    const Tensor token = noise_token_(context.noise).unsqueeze(1);
    x = cat({token, x}, 1);
    path = cat({token, path}, 1);
    if (mask.defined()) context.valid = cat({ones({batch, 1}, DType::boolean, device()), mask}, 1);
  }
  context.positions = positions(x.size(1));

  for (const Block& block : encoder_layers_) path = run(block, path, context);
  context.encoded = path;
  for (const Block& block : decoder_layers_) x = run(block, x, context);

  x = x.narrow(1, x.size(1) - frames, frames).contiguous();
  std::vector<Tensor> parts;
  parts.reserve(decoders_.size());
  for (const Perceptron& decoder : decoders_) parts.push_back(run(decoder, x));
  return cat(parts, -1).to(DType::f32);
}

}  // namespace kinema::egoallo
