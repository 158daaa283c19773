#include "models/vpp/action_transformer.h"

#include "engine/nn/attention.h"
#include "engine/nn/sinusoid.h"
#include "engine/ops/ops.h"

namespace kinema::vpp {
namespace {

using nn::LayerNorm;
using nn::Linear;
using nn::Scope;

Linear dense(const Scope& s, int64_t in, int64_t out, bool bias = true) {
  return {s, in, out, {bias, nn::normal(0.02), nn::constant(0)}};
}

LayerNorm gain_only(const Scope& s, int64_t width) { return {s, width, 1e-5, /*has_bias=*/false}; }

/// Under the indices of a torch Sequential, from `index` on.
nn::Mlp embedder(const Scope& s, int64_t in, int64_t width, Tensor (*activation)(const Tensor&), int index) {
  return {dense(s / index, in, 2 * width), activation, dense(s / (index + 2), 2 * width, width)};
}

struct Attention {
  Scope scope;
  nn::Attention attention;
  double on_weights, on_result;

  Attention(const Scope& s, const ActionConfig& c) : scope(s), on_weights(c.attn_pdrop), on_result(c.resid_pdrop) {
    const int64_t w = c.embed_dim;
    attention = {dense(s / "query", w, w), dense(s / "key", w, w), dense(s / "value", w, w),
                 dense(s / "c_proj", w, w, false), c.n_heads};
  }

  Tensor operator()(const Tensor& x, const Tensor& context, bool causal) const {
    return attention(x, context, {.causal = causal, .dropout = (scope / "weights").dropout(on_weights)});
  }
  Tensor dropped(const Tensor& result) const { return dropout(result, scope.dropout(on_result)); }
};

struct Block {
  LayerNorm attention_norm;
  Attention attention;
  LayerNorm mlp_norm;
  nn::Mlp mlp;
  nn::Dropout mlp_dropout;

  Block(const Scope& s, const ActionConfig& c)
      : attention_norm(gain_only(s / "ln_1", c.embed_dim)),
        attention(s / "attn", c),
        mlp_norm(gain_only(s / "ln_2", c.embed_dim)),
        mlp{dense(s / "mlp.c_fc", c.embed_dim, 4 * c.embed_dim, false), gelu,
            dense(s / "mlp.c_proj", 4 * c.embed_dim, c.embed_dim, false)},
        mlp_dropout{s / "mlp", c.mlp_pdrop} {}
};

struct DecoderBlock : Block {
  Attention cross;
  LayerNorm cross_norm;
  Linear modulation;

  DecoderBlock(const Scope& s, const ActionConfig& c)
      : Block(s, c),
        cross(s / "cross_att", c),
        cross_norm(s / "ln3", c.embed_dim),
        modulation(dense(s / "adaLN_zero.modulation.1", c.embed_dim, 6 * c.embed_dim)) {}
};

/// What the noise level does to one branch. The factor is the scale itself, not 1 + scale.
struct Modulation {
  Tensor shift, scale, gate;  // [batch, width]

  explicit Modulation(const Tensor& three)
      : shift(three.select(1, 0)), scale(three.select(1, 1)), gate(three.select(1, 2)) {}

  Tensor input(const Tensor& x, const LayerNorm& norm) const { return layer_norm(x, scale * norm.weight, shift); }
  Tensor gated(const Tensor& branch) const { return gate.unsqueeze(1) * branch; }
};

}  // namespace

struct ActionTransformer::Layers {
  Layers(const Scope& s, const ActionConfig& c, int64_t state_width)
      : config(c),
        state_in(dense(s / "tok_emb", state_width, c.embed_dim)),
        goal_in(embedder(s / "lang_emb", c.goal_dim, c.embed_dim, gelu, 0)),
        encoder(nn::repeat<Block>(s / "encoder.blocks", c.n_enc_layers, c)),
        encoder_norm(gain_only(s / "encoder.ln", c.embed_dim)),
        decoder(nn::repeat<DecoderBlock>(s / "decoder.blocks", c.n_dec_layers, c)),
        decoder_norm(gain_only(s / "decoder.ln", c.embed_dim)),
        sigma_code(c.embed_dim, s.device(), {.reaches_last = true}),
        sigma_in(embedder(s / "sigma_emb", c.embed_dim, c.embed_dim, mish, 1)),
        actions_in(dense(s / "action_emb", c.action_dim, c.embed_dim)),
        actions_out(dense(s / "action_pred", c.embed_dim, c.action_dim)) {}

  ActionConfig config;
  Linear state_in;
  nn::Mlp goal_in;
  std::vector<Block> encoder;
  LayerNorm encoder_norm;
  std::vector<DecoderBlock> decoder;
  LayerNorm decoder_norm;
  nn::Sinusoid sigma_code;
  nn::Mlp sigma_in;
  Linear actions_in, actions_out;
};

ActionTransformer::ActionTransformer(const Scope& s, const ActionConfig& c, int64_t state_width, int64_t state_tokens) {
  require(c.embed_dim % c.n_heads == 0, "embed_dim (", c.embed_dim, ") must be a multiple of n_heads (", c.n_heads,
          ")");
  layers_ = std::make_shared<Layers>(s, c, state_width);

  // In the authors' checkpoints, and never read.
  constexpr int64_t kRobotState = 8;
  const int64_t w = c.embed_dim;
  s.frozen("pos_emb", zeros({1, 1 + state_tokens + c.action_seq_len, w}));
  for (const auto& [name, in] : {std::pair("goal_emb", c.goal_dim), {"proprio_emb", kRobotState}}) {
    (s / name).frozen("0.weight", zeros({2 * w, in}));
    (s / name).frozen("0.bias", zeros({2 * w}));
    (s / name).frozen("2.weight", zeros({w, 2 * w}));
    (s / name).frozen("2.bias", zeros({w}));
  }
}

Tensor ActionTransformer::encode(const Tensor& goal, const Tensor& state) const {
  const Layers& net = *layers_;
  Tensor x = cat({net.goal_in(goal), net.state_in(state)}, 1).to(DType::f32);
  for (const Block& block : net.encoder) {
    const Tensor h = block.attention_norm(x);
    x = x + block.attention.dropped(block.attention(h, h, false));
    x = x + block.mlp_dropout(block.mlp(block.mlp_norm(x)));
  }
  const Tensor memory = net.encoder_norm(x);
  if (!net.config.causal_cross_attention) return memory;
  return memory.narrow(1, 0, std::min(memory.size(1), net.config.action_seq_len)).contiguous();  // all that is seen
}

Tensor ActionTransformer::decode(const Tensor& actions, const Tensor& sigma, const Tensor& memory) const {
  const Layers& net = *layers_;
  const Tensor noise = silu(net.sigma_in(net.sigma_code(log(sigma) / 4)));
  Tensor x = net.actions_in(actions).to(DType::f32);
  for (const DecoderBlock& block : net.decoder) {
    const Tensor six = block.modulation(noise).unflatten(1, {2, 3, -1});
    const Modulation first(six.select(1, 0)), second(six.select(1, 1));
    const Tensor h = first.input(x, block.attention_norm);
    x = x + block.attention.dropped(first.gated(block.attention(h, h, true)));
    x = x + block.cross.dropped(block.cross(block.cross_norm(x), memory, net.config.causal_cross_attention));
    x = x + block.mlp_dropout(second.gated(block.mlp(second.input(x, block.mlp_norm))));
  }
  return net.actions_out(net.decoder_norm(x)).to(DType::f32);
}

}  // namespace kinema::vpp
