#include "models/far/block.h"

#include <cmath>

#include "engine/core/random.h"
#include "engine/ops/index.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/qk_norm.h"

namespace kinema::far {
namespace {

constexpr double kEpsilon = 1e-6;

struct Modulation {
  Tensor shift, scale, gate;

  explicit Modulation(const Tensor& thirds) {
    const Tensor parts = thirds.unflatten(1, {3, -1});
    shift = parts.select(1, 0), scale = parts.select(1, 1), gate = parts.narrow(1, 2, 1);
  }
};

Tensor joined(const std::vector<Tensor>& tokens) { return tokens.size() == 1 ? tokens[0] : cat(tokens, 1); }

}  // namespace

nn::Linear make_linear(const nn::Scope& s, int64_t in, int64_t out, nn::Init init) {
  const double bound = std::sqrt(6 / static_cast<double>(in + out));
  if (!init) {
    init = [bound](const std::string& name, const Dims& shape, Device) {
      return random_uniform_within(bound, name, shape);
    };
  }
  return {s, in, out, {.init = init, .bias_init = nn::constant(0)}};
}

Tensor modulate(const Tensor& x, const Tensor& shift, const Tensor& scale) {
  return layer_norm(x, 1 + scale.to(DType::f32), shift, {.epsilon = kEpsilon});
}

// The weights are made in the order in which the authors' optimiser numbers them.
Block::Block(const nn::Scope& s, const Config& c, int64_t index)
    : index_(index), heads_(c.num_attention_heads), is_last_(index + 1 == c.num_layers) {
  const int64_t width = c.width();
  const nn::Scope attn = s / "attn";
  const auto gain = [&](const char* name) {
    return (attn / name).parameter("weight", {c.attention_head_dim}, nn::constant(1));
  };
  const auto projection = [&](const char* name) { return make_linear(attn / name, width, width); };

  norm1 = make_linear(s / "norm1.linear", width, 3 * width, nn::constant(0));
  window_.q_gain = gain("norm_q");
  window_.k_gain = gain("norm_k");
  window_.q = projection("to_q");
  window_.k = projection("to_k");
  window_.v = projection("to_v");
  if (c.is_long()) {
    long_term_.k = projection("add_k_proj");
    long_term_.v = projection("add_v_proj");
    long_term_.q = projection("add_q_proj");
  }
  window_.out = projection("to_out.0");
  if (c.is_long()) {
    if (!is_last_) long_term_.out = projection("to_add_out");
    long_term_.q_gain = gain("norm_added_q");
    long_term_.k_gain = gain("norm_added_k");
  }
  norm2 = make_linear(s / "norm2.linear", width, 3 * width, nn::constant(0));
  up_ = make_linear(s / "mlp.net.0.proj", width, 4 * width);
  down_ = make_linear(s / "mlp.net.2", 4 * width, width);
}

void Block::operator()(std::vector<Stream>& streams, const Attend& attend) const {
  std::vector<Tensor> q, k, v;
  std::vector<Modulation> first;
  for (const Stream& stream : streams) {
    const Projections& own = stream.is_long_term ? long_term_ : window_;
    const Modulation& m = first.emplace_back(stream.modulation[2 * index_]);
    const Tensor h = modulate(stream.x, m.shift, m.scale).reshape({stream.batch, -1, stream.x.size(2)});
    const auto heads = [&](const nn::Linear& projection) { return projection(h).unflatten(2, {heads_, -1}); };
    const bool asks = !(stream.is_long_term && is_last_);
    if (asks) q.push_back(qk_norm(heads(own.q), own.q_gain, stream.rotary, kEpsilon));
    k.push_back(qk_norm(heads(own.k), own.k_gain, stream.rotary, kEpsilon));
    v.push_back(heads(own.v));
    if (!asks) q.push_back(zeros_like(k.back()));
  }
  const Tensor attended = attend(joined(q), joined(k), joined(v));

  for (int64_t i = 0, start = 0; i < std::ssize(streams); start += q[i++].size(1)) {
    Stream& stream = streams[i];
    if (stream.is_long_term && is_last_) continue;
    const Projections& own = stream.is_long_term ? long_term_ : window_;
    const Modulation second(stream.modulation[2 * index_ + 1]);
    Tensor& x = stream.x;
    x = x + first[i].gate * own.out(attended.narrow(1, start, q[i].size(1)).reshape(x.shape()));
    x = x + second.gate * down_(gelu_tanh(up_(modulate(x, second.shift, second.scale))));
  }
}

void Block::list_long_term(std::vector<Tensor>& used, std::vector<Tensor>& unused) const {
  const auto& [q, k, v, out, q_gain, k_gain] = long_term_;
  used.insert(used.end(), {k.weight, k.bias, k_gain, v.weight, v.bias});
  std::vector<Tensor>& of_queries = is_last_ ? unused : used;
  of_queries.insert(of_queries.end(), {q.weight, q.bias, q_gain});
  if (!is_last_) used.insert(used.end(), {out.weight, out.bias});
}

}  // namespace kinema::far
