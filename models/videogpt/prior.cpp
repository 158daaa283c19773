#include "models/videogpt/prior.h"

#include <cmath>
#include <numeric>
#include <optional>

#include "engine/autograd/autograd.h"
#include "engine/core/graphed.h"
#include "engine/core/precision.h"
#include "engine/core/random.h"
#include "engine/ops/finite.h"
#include "engine/ops/ops.h"
#include "models/videogpt/blocks.h"
#include "models/videogpt/sparse_mask.h"

namespace kinema::videogpt {
namespace {

using nn::Scope;

/// The authors add their epsilon outside the root, and trained weights depend on it.
constexpr LayerNormOptions kNorm{.epsilon = 0, .epsilon_outside = 1e-5};

constexpr int64_t kMostTokensInARun = 16;  ///< of each codebook

struct Affine {
  Tensor gain, bias;
};

/// A layer norm's gain and bias: parameters or, with class conditioning, a function of the label.
class Norm {
 public:
  Norm(const Scope& s, const PriorConfig& c) : by_class_(c.n_classes > 0) {
    const Dims table{c.out_features, c.n_classes};
    own_ = by_class_ ? Affine{s.parameter("w.weight", table, nn::constant(1 / std::sqrt(c.n_classes))),
                              s.parameter("wb.weight", table, nn::fan_in_uniform(c.n_classes))}
                     : Affine{s.parameter("g", {c.out_features}, nn::constant(1)),
                              s.parameter("b", {c.out_features}, nn::constant(0))};
  }

  Affine operator()(const Tensor& label) const {
    if (!by_class_) return own_;
    return {1 + index_select(own_.gain.transpose(0, 1), 0, label), index_select(own_.bias.transpose(0, 1), 0, label)};
  }

 private:
  bool by_class_;
  Affine own_;
};

nn::Mlp mlp(const Scope& s, const PriorConfig& c) {
  const int64_t width = c.out_features, hidden = c.ff_mult * width;
  return {{s / 0, width, hidden}, gelu_sigmoid, {s / 2, hidden, width}};
}

/// One term of the residual sum: x = x + dropout(f(norm(x))).
struct Branch {
  enum class Kind { self_attention, cross_attention, feed_forward };

  Kind kind;
  Scope scope;
  Norm norm;
  nn::Attention attention;
  std::optional<nn::Mlp> feed_forward;

  Branch(Kind kind, const Scope& layer, const PriorConfig& c)
      : kind(kind),
        scope(layer / pick("attn", "enc_attn", "fc_block")),
        norm(
            c.variant == Variant::paper ? scope / "norm" : layer / pick("pre_attn_norm", "pre_enc_norm", "pre_fc_norm"),
            c) {
    const bool paper = c.variant == Variant::paper;
    if (kind == Kind::feed_forward) {
      feed_forward = mlp(paper ? scope / "module" : scope, c);
      return;
    }
    const int64_t width = c.out_features, context = kind == Kind::self_attention ? width : c.frame_encoder.resnet_dim;
    require(c.n_head > 0 && (paper || c.n_head <= std::min(width, context)), scope.name(), ": the widths ", width,
            " and ", context, " cannot be cut into ", c.n_head, " heads");
    attention = paper ? make_attention(scope / "module.attn",
                                       {width, context, c.n_head, c.proj_dim, c.proj_dim, false, width * c.n_layer})
                      : make_attention(scope, {width, context, c.n_head, width / c.n_head, context / c.n_head, true,
                                               width * c.n_layer});
  }

  const char* pick(const char* self, const char* cross, const char* other) const {
    return kind == Kind::self_attention ? self : kind == Kind::cross_attention ? cross : other;
  }
};

/// What a Condition comes to. It is the same for every token, so sampling computes it once.
struct Context {
  Tensor features;              ///< [batch, positions, resnet_dim]
  std::vector<Affine> affines;  ///< of each branch's norm, then of the last norm
};

}  // namespace

struct Prior::Network {
  PriorConfig config;
  nn::Codebook codebook;
  Dims grid;  ///< [t, h, w, books]
  std::optional<FrameEncoder> frame_encoder;
  PositionEmbedding frame_positions, positions;
  nn::Linear embed, predict;
  Tensor start;
  std::vector<Branch> branches;
  std::optional<Norm> last_norm;
  BlockMask mask;

  // Weights are made in the authors' order, by which their optimiser's state is numbered.
  Network(const Scope& s, const PriorConfig& c, const Vqvae& vqvae)
      : config(c), codebook(vqvae.codebook()), grid(vqvae.config().code_shape()) {
    const bool paper = c.variant == Variant::paper, sparse = c.attn_type == AttentionType::sparse,
               frames = c.n_cond_frames > 0;
    const Dims& clip = vqvae.config().input_shape;
    require(c.n_cond_frames <= clip[0], "n_cond_frames is ", c.n_cond_frames, ", but the clips have ", clip[0],
            " frames");
    require(!paper || !sparse || c.attn_dropout == 0,
            "sparse attention has no attn_dropout; set it to 0, or attn_type to \"full\"");
    require(paper || grid[3] == 1, "the sibling prior takes one codebook, got ", grid[3]);
    const Scope body = s / (paper ? "attn_model" : "attn_stack");
    const Dims token_axes = grid.slice(0, paper ? 4 : 3);
    const auto make_frame_positions = [&](const Scope& at) {
      frame_positions = {at / "cond_pos_embd", c.frame_encoder.resnet_output_shape, c.frame_encoder.resnet_dim,
                         c.variant};
    };

    if (frames)
      frame_encoder.emplace(s / (paper ? "cond_nets.0" : "resnet"), c.frame_encoder, clip.with(0, c.n_cond_frames),
                            c.variant);
    if (frames && !paper) make_frame_positions(s);
    embed = {s / "fc_in", vqvae.config().embedding_dim, c.out_features, {false, nn::normal(0.02)}};
    start = body.parameter(paper ? "pre_pos_embd.sos" : "right_shift.sos", {c.out_features}, nn::normal(0.02));
    positions = {body / "pos_embd", token_axes, c.out_features, c.variant};
    if (frames && paper) make_frame_positions(body);
    for (int64_t i = 0; i < c.n_layer; ++i) {
      const Scope layer = body / "attn_nets" / i;
      branches.emplace_back(Branch::Kind::self_attention, layer, c);
      if (frames) branches.emplace_back(Branch::Kind::cross_attention, layer, c);
      branches.emplace_back(Branch::Kind::feed_forward, layer, c);
    }
    last_norm.emplace(s / "norm", c);
    predict = {s / "fc_out", c.out_features, vqvae.config().codes_per_book, {false, nn::constant(0)}};
    if (sparse) mask = strided_mask(token_axes, c.block, c.num_local_blocks, s.device());
  }

  Context context_of(const Condition& condition, int64_t batch) const {
    Context context;
    if (frame_encoder) {
      const Tensor& video = condition.video;
      require(video.rank() == 5 && video.size(0) == batch && video.size(2) >= config.n_cond_frames,
              "this prior needs the first ", config.n_cond_frames, " frame(s) of each of its ", batch, " clip(s), got ",
              video);
      context.features = ((*frame_encoder)(video.narrow(2, 0, config.n_cond_frames)) + frame_positions()).flatten(1, 3);
    }
    require(config.n_classes == 0 || condition.label.shape() == Dims{batch},
            "this prior needs a class label for each of its ", batch, " clip(s), got ", condition.label);
    for (const Branch& branch : branches) context.affines.push_back(branch.norm(condition.label));
    context.affines.push_back((*last_norm)(condition.label));
    return context;
  }

  /// What is added to each token's embedding: [length, width].
  Tensor offsets() const {
    const Tensor all = positions().flatten(0, -2);
    return cat({start + all.narrow(0, 0, 1), all.narrow(0, 1, all.size(0) - 1)}, 0);
  }

  /// The transformer, from inputs [batch, length, width] to logits. `apply(i, x)` is the function of branch i.
  template <class Apply>
  Tensor transform(Tensor x, const Context& context, const Apply& apply) const {
    const auto normed = [&](size_t i) {
      return layer_norm(x, context.affines[i].gain, context.affines[i].bias, kNorm);
    };
    for (size_t i = 0; i < branches.size(); ++i)
      x = x + dropout(apply(i, normed(i)), branches[i].scope.dropout(config.dropout));
    return predict(normed(branches.size()));
  }

  /// The sibling drops probabilities only in full self-attention.
  DropoutOptions attention_dropout(const Branch& branch) const {
    const bool drops =
        config.variant == Variant::paper || (branch.kind == Branch::Kind::self_attention && mask.block == 0);
    return (branch.scope / "probabilities").dropout(drops ? config.attn_dropout : 0);
  }
};

Prior::Prior(const Scope& s, const PriorConfig& config, const Vqvae& vqvae)
    : network_(std::make_shared<Network>(s, config, vqvae)) {}

Tensor Prior::logits(const Tensor& codes, const Condition& condition) const {
  const Network& net = *network_;
  require(codes.rank() == 5 && codes.shape().slice(1, 5) == net.grid,
          "the prior takes codes [batch, t, h, w, books] on the grid ", net.grid, ", got ", codes);
  const int64_t batch = codes.size(0), length = net.grid.product();
  const Context context = net.context_of(condition, batch);

  // A token's input is the codebook vector of the token before it. The first has none, and `start` joins its position.
  const Tensor vectors =
      net.codebook.lookup(codes).flatten(1, 4).narrow(1, 0, length - 1).to(dtype_of(current_precision()));
  const Tensor x = net.embed(cat({zeros(vectors.shape().with(1, 1), vectors.dtype(), vectors.device()), vectors}, 1)) +
                   net.offsets();

  const auto apply = [&](size_t i, const Tensor& normed) {
    const Branch& branch = net.branches[i];
    if (branch.kind == Branch::Kind::cross_attention) {
      return branch.attention(normed, context.features, {.dropout = net.attention_dropout(branch)});
    }
    const auto function = [network = network_, &branch, dropout = net.attention_dropout(branch)](const Tensor& h) {
      return branch.feed_forward
                 ? (*branch.feed_forward)(h)
                 : branch.attention(h, h, {.causal = true, .blocks = network->mask, .dropout = dropout});
    };
    return net.config.checkpoint ? recompute(function, normed) : function(normed);
  };
  return net.transform(x, context, apply).unflatten(1, net.grid);
}

Prior::Sample Prior::sample(int64_t batch, const Condition& condition, double temperature, bool keep_logits,
                            const Truncation& truncation) const {
  const NoGrad no_grad;
  const Network& net = *network_;
  const Device device = net.start.device();
  const int64_t length = net.grid.product(), books = net.grid[3], vocabulary = net.predict.output_count;

  // All that does not depend on the token is computed once.
  const Context context = net.context_of(condition, batch);
  const Tensor uniform = random_uniform("uniform", {batch, length}).transpose(0, 1).contiguous();
  const Tensor positions = net.offsets();
  // Row 1 + book * vocabulary + code. Logits that are not finite give the code -1, which thus has a row too.
  const Tensor embedded = net.embed(net.codebook.embeddings()).flatten(0, 1),
               inputs = cat({embedded.narrow(0, 0, 1), embedded}, 0);
  std::vector<nn::KeyValueCache> caches;
  for (const Branch& branch : net.branches) {
    caches.push_back(branch.kind == Branch::Kind::self_attention    ? branch.attention.empty_cache(batch, length)
                     : branch.kind == Branch::Kind::cross_attention ? branch.attention.cache_of(context.features)
                                                                    : nn::KeyValueCache{});
  }

  // Tokens are drawn in runs. The position lives on the device, so every run takes the same kernels with the same
  // arguments: one graph. Rows of codes are padded to 16 bytes, so that each draw can be made in its place.
  const int64_t run = books * std::gcd(length / books, kMostTokensInARun), pitch = round_up(batch, 2);
  const Tensor places = arange(run, device),
               next_positions = cat({positions.narrow(0, 1, length - 1), positions.narrow(0, 0, 1)}, 0);
  const Tensor codes = empty({length, pitch}, DType::i64, device), run_codes = zeros({run, pitch}, DType::i64, device);
  const Tensor all_logits = keep_logits ? zeros({batch, length, vocabulary}, DType::f32, device) : Tensor();
  const Tensor input = positions[0].expand({batch, 1, -1}).clone();
  const auto draw_run = [&](const StateDict&) {
    const Tensor run_uniform = index_select(uniform, 0, places),
                 run_positions = index_select(next_positions, 0, places);
    Tensor x = input;
    for (int64_t token = 0; token < run; ++token) {
      const Tensor place = places.narrow(0, token, 1);
      const Tensor logits = net.transform(x, context,
                                          [&](size_t i, const Tensor& normed) {
                                            const Branch& branch = net.branches[i];
                                            if (branch.feed_forward) return (*branch.feed_forward)(normed);
                                            return branch.kind == Branch::Kind::self_attention
                                                       ? branch.attention.decode(normed, caches[i], place, net.mask)
                                                       : branch.attention.decode(normed, caches[i]);
                                          })
                                .to(DType::f32);
      const Tensor code = sample_categorical(logits, run_uniform[token].unsqueeze(1), temperature, truncation);
      run_codes[token].narrow(0, 0, batch).copy_(code.flatten());
      if (keep_logits) index_copy_(all_logits, 1, place, logits);
      x = index_select(inputs, 0, code + (1 + token % books * vocabulary)) + run_positions[token];
    }
    input.copy_(x);
    index_copy_(codes, 0, places, run_codes);
    places.copy_(places + run);
    return StateDict();
  };
  Graphed graphed(device);
  for (int64_t token = 0; token < length; token += run) graphed.compiled(draw_run);
  require<NotFinite>(amin(codes).item() >= 0, "the prior's predictions are not finite");
  return {codes.narrow(1, 0, batch).transpose(0, 1).contiguous().unflatten(1, net.grid),
          keep_logits ? all_logits.unflatten(1, net.grid) : Tensor()};
}

}  // namespace kinema::videogpt
