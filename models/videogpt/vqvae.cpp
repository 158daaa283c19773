#include "models/videogpt/vqvae.h"

#include <optional>

#include "engine/autograd/remake.h"
#include "engine/compiler/compiler.h"
#include "engine/ops/ops.h"
#include "models/videogpt/blocks.h"

namespace kinema::videogpt {
namespace {

using nn::Scope;

/// The authors divide the squared error by this, roughly the variance of pixels, for every data set.
constexpr double kPixelVariance = 0.06;

/// Self-attention along time, height and width, of the same input, summed.
class AxialAttention {
 public:
  AxialAttention(const Scope& block, const VqvaeConfig& c) {
    const int64_t width = c.num_hiddens, heads = c.attn_n_heads;
    const bool sibling = c.variant == Variant::sibling;  // which rounds the head size down
    require(heads > 0 && (sibling ? heads <= width : width % heads == 0), "num_hiddens (", width,
            ") must be a multiple of attn_n_heads (", heads, ")");
    if (sibling) {
      for (int axis : {2, 1, 0}) {
        axes_[axis] = make_attention(block / 8 / concat("attn_", "thw"[axis]),
                                     {width, width, heads, width / heads, width / heads, true, width});
      }
      return;
    }
    for (int axis : {0, 1, 2}) {
      const Scope s = block / 11 / "axial_attentions" / axis / "fn";
      const nn::Linear query(s / "to_q", width, width, {.bias = false});
      const nn::Linear key_value(s / "to_kv", width, 2 * width, {.bias = false});
      axes_[axis] = {
          query, key_value.outputs(0, width), key_value.outputs(width, width), {s / "to_out", width, width}, heads};
    }
  }

  /// x + the three attentions of `normed`, both [batch, t, h, w, width].
  Tensor operator()(Tensor x, const Tensor& normed) const {
    for (int axis : {0, 1, 2}) x = x + axes_[axis].along(1 + axis, normed);
    return x;
  }

 private:
  nn::Attention axes_[3];
};

/// `normed` can be made again in backward, and every block has the same `positions`, so the sum need not be kept.
Tensor with_positions(const Tensor& normed, const Tensor& positions) {
  const auto add = [](std::span<const Tensor> terms) { return terms[0] + terms[1].to(terms[0].dtype()); };
  const std::initializer_list<Tensor> terms{normed, positions};
  Tensor sum = add(terms);
  offer_remake(sum, terms, add);
  return sum;
}

struct ResidualBlock {
  nn::BatchNorm norm1;
  nn::Conv narrow;
  nn::BatchNorm norm2;
  nn::Conv widen;
  std::optional<nn::BatchNorm> norm3;
  std::optional<AxialAttention> attend;

  ResidualBlock(const Scope& s, const VqvaeConfig& c)
      : norm1(s / 0, c.num_hiddens),
        narrow(same_conv(s / 2 / "conv", c.num_hiddens, c.num_residual_hiddens, 3, {1, 1, 1}, false)),
        norm2(s / 3, c.num_residual_hiddens),
        widen(same_conv(s / 5 / "conv", c.num_residual_hiddens, c.num_hiddens, 1, {1, 1, 1}, false)) {
    if (!c.use_attn) return;
    norm3.emplace(s / 6, c.num_hiddens);
    attend.emplace(s, c);
  }

  Tensor operator()(const Tensor& x, const Tensor& positions) const {
    Tensor h = widen(relu(norm2(narrow(relu(norm1(x))))));
    if (!attend) return x + h;
    h = relu((*norm3)(h)).movedim(1, -1);
    if (positions.defined()) h = with_positions(h, positions);
    return (*attend)(x.movedim(1, -1), h).movedim(-1, 1);
  }
};

struct ResidualStack {
  std::vector<ResidualBlock> blocks;
  nn::BatchNorm norm;

  ResidualStack(const Scope& s, const VqvaeConfig& c)
      : blocks(make_blocks(c.variant == Variant::paper ? s / "blocks" : s, c)),
        norm(c.variant == Variant::paper ? s / "bn" : s / c.num_residual_layers, c.num_hiddens) {}

  static std::vector<ResidualBlock> make_blocks(const Scope& s, const VqvaeConfig& c) {
    std::vector<ResidualBlock> blocks;
    for (int64_t i = 0; i < c.num_residual_layers; ++i) blocks.emplace_back(s / i / "block", c);
    return blocks;
  }

  Tensor operator()(Tensor x, const Tensor& positions) const {
    for (const ResidualBlock& block : blocks) x = block(x, positions);
    return relu(norm(x));
  }
};

std::vector<nn::Conv> downsampling(const Scope& s, const VqvaeConfig& c) {
  std::vector<nn::Conv> layers;
  for (Halvings strides(c.downsample, "downsample"); !strides.done();) {
    layers.push_back(same_conv(s / std::ssize(layers) / "conv", layers.empty() ? 3 : c.num_hiddens, c.num_hiddens, 4,
                               strides.take()));
  }
  return layers;
}

/// Its strides come in the encoder's order, not the reverse.
std::vector<nn::Conv> upsampling(const Scope& s, const VqvaeConfig& c) {
  std::vector<nn::Conv> layers;
  for (Halvings strides(c.downsample, "downsample"); !strides.done();) {
    Window window{strides.take(), {1}};
    for (int64_t stride : window.stride) window.padding_end.push_back(3 - stride);
    layers.emplace_back(s / std::ssize(layers) / "convt", c.num_hiddens, strides.done() ? 3 : c.num_hiddens,
                        nn::Conv::Options{.kernel = {4, 4, 4}, .window = window, .transposed = true});
  }
  return layers;
}

struct Encoder {
  std::vector<nn::Conv> down;
  nn::Conv last;
  ResidualStack stack;

  Encoder(const Scope& s, const VqvaeConfig& c)
      : down(downsampling(s / (c.variant == Variant::paper ? "ds_convs" : "convs"), c)),
        last(same_conv(s / "conv_last.conv", c.num_hiddens, c.num_hiddens, 3)),
        stack(s / "res_stack", c) {}

  Tensor operator()(Tensor x, const Tensor& positions) const {
    for (const nn::Conv& layer : down) x = relu(layer(x));
    return stack(last(x), positions);
  }
};

struct Decoder {
  std::optional<nn::Conv> first;
  ResidualStack stack;
  std::vector<nn::Conv> up;

  Decoder(const Scope& s, const VqvaeConfig& c)
      : first(c.variant == Variant::paper
                  ? std::optional(same_conv(s / "conv1.conv", c.n_codebooks * c.embedding_dim, c.num_hiddens, 3))
                  : std::nullopt),
        stack(s / "res_stack", c),
        up(upsampling(s / (c.variant == Variant::paper ? "us_convts" : "convts"), c)) {}

  Tensor operator()(Tensor x, const Tensor& positions) const {
    x = stack(first ? (*first)(x) : x, positions);
    for (const nn::Conv& layer : up) x = &layer == &up.back() ? layer(x) : relu(layer(x));
    return x;
  }
};

}  // namespace

Dims VqvaeConfig::code_shape() const {
  require(!Halvings(downsample, "downsample").done() && downsample.size() == 3,
          "downsample must halve at least one axis, got ", downsample);
  Dims shape;
  for (int axis = 0; axis < 3; ++axis) {
    require(input_shape.size() == 3 && input_shape[axis] > 0 && input_shape[axis] % downsample[axis] == 0,
            "the clips' frames, height and width ", input_shape, " must be multiples of downsample ", downsample);
    shape.push_back(input_shape[axis] / downsample[axis]);
  }
  shape.push_back(n_codebooks);
  return shape;
}

struct Vqvae::Network {
  /// One for every block of the encoder and the decoder. The sibling has none, so it takes clips of any size.
  std::optional<PositionEmbedding> position_embedding;
  Encoder encoder;
  Decoder decoder;
  nn::Conv to_latent;
  std::optional<nn::Conv> from_latent;
  nn::Codebook codebook;

  Network(const Scope& s, const VqvaeConfig& c, const Dims& grid, bool paper)
      : position_embedding(paper && c.use_attn
                               ? std::optional(PositionEmbedding(s / "pos_embd", grid, c.num_hiddens, c.variant))
                               : std::nullopt),
        encoder(s / "encoder", c),
        decoder(s / "decoder", c),
        to_latent(same_conv(s / (paper ? "pre_vq_conv1" : "pre_vq_conv") / "conv", c.num_hiddens,
                            c.n_codebooks * c.embedding_dim, 1)),
        from_latent(paper ? std::nullopt
                          : std::optional(same_conv(s / "post_vq_conv.conv", c.embedding_dim, c.num_hiddens, 1))),
        codebook(s / "codebook",
                 {c.n_codebooks, c.codes_per_book, c.embedding_dim, c.decay, c.reset_on_restart, paper}) {}

  Tensor positions() const { return position_embedding ? (*position_embedding)() : Tensor(); }

  /// From vectors [batch, t, h, w, books, width].
  Tensor decode(const Tensor& vectors) const {
    const Tensor x = vectors.flatten(4).movedim(-1, 1);
    return decoder(from_latent ? (*from_latent)(x) : x, positions());
  }
};

Vqvae::Vqvae(const Scope& s, const VqvaeConfig& config) : config_(config) {
  require(config.variant == Variant::paper || config.n_codebooks == 1,
          "the sibling VQ-VAE has one codebook, got n_codebooks = ", config.n_codebooks);
  network_ = std::make_shared<Network>(s, config, config.code_shape().slice(0, 3), config.variant == Variant::paper);
}

const nn::Codebook& Vqvae::codebook() const { return network_->codebook; }

Tensor Vqvae::latents(const Tensor& video) const {
  require(video.rank() == 5 && video.size(1) == 3, "the VQ-VAE takes clips [batch, 3, frames, height, width], got ",
          video);
  VqvaeConfig fitted = config_;
  fitted.input_shape = video.shape().slice(2, 5);
  require(fitted.code_shape() == config_.code_shape() || !network_->position_embedding,
          "this VQ-VAE's position embedding is for clips of ", config_.input_shape, ", got ", fitted.input_shape);
  const Tensor z = compiler_for(video.device())(
      [&] { return network_->to_latent(network_->encoder(video, network_->positions())); });
  return z.movedim(1, -1).unflatten(-1, {config_.n_codebooks, config_.embedding_dim});
}

Tensor Vqvae::encode(const Tensor& video) const { return codes_of(latents(video)); }

Tensor Vqvae::codes_of(const Tensor& z) const {
  return codebook().encode(z.flatten(0, 3)).reshape(z.shape().slice(0, 5));
}

Tensor Vqvae::decode(const Tensor& codes) const {
  require(codes.rank() == 5 && codes.size(4) == config_.n_codebooks, "the VQ-VAE decodes codes [batch, t, h, w, ",
          config_.n_codebooks, "], got ", codes);
  require(codes.shape().slice(1, 5) == config_.code_shape() || !network_->position_embedding,
          "this VQ-VAE's position embedding is for codes of ", config_.code_shape(), ", got ", codes);
  return compiler_for(codes.device())([&] { return network_->decode(codebook().lookup(codes)); });
}

Vqvae::Output Vqvae::operator()(const Tensor& video) const {
  const Tensor z = latents(video);
  const auto [codes, rows, perplexity] = codebook()(z.flatten(0, 3));
  const Tensor vectors = rows.reshape(z.shape());
  const Tensor reconstruction = network_->decode(straight_through(vectors, z));
  const Tensor recon = mse_loss(reconstruction, video) / kPixelVariance;
  const Tensor commitment = config_.commitment_cost * mse_loss(z, vectors);
  return {reconstruction, codes.reshape(z.shape().slice(0, 5)), recon + commitment, recon, commitment, perplexity};
}

}  // namespace kinema::videogpt
