#include "models/text/t5.h"

#include <cmath>

#include "engine/ops/ops.h"

namespace kinema {
namespace {

/// Half of the buckets are for keys after the query. In each half, near distances have a bucket each, and the others
/// share buckets that widen geometrically.
int64_t bucket_of(int64_t offset, const T5Config& config) {
  const int64_t half = config.relative_attention_num_buckets / 2, exact = half / 2, distance = std::abs(offset);
  const int64_t side = offset > 0 ? half : 0;
  if (distance < exact) return side + distance;
  const auto octaves = [&](int64_t to) { return std::log2(static_cast<double>(to) / static_cast<double>(exact)); };
  const double share = octaves(distance) / octaves(config.relative_attention_max_distance);
  return side + std::min(half - 1, exact + static_cast<int64_t>(share * static_cast<double>(half - exact)));
}

}  // namespace

T5Encoder::Block::Block(const nn::Scope& s, const T5Config& c)
    : attention_norm(s / "layer.0.layer_norm", c.d_model, c.layer_norm_epsilon),
      feed_forward_norm(s / "layer.1.layer_norm", c.d_model, c.layer_norm_epsilon) {
  const nn::Scope attention = s / "layer.0.SelfAttention", dense = s / "layer.1.DenseReluDense";
  const nn::Linear::Options plain{.bias = false};
  const int64_t inner = c.num_heads * c.d_kv;
  query = {attention / "q", c.d_model, inner, plain};
  key = {attention / "k", c.d_model, inner, plain};
  value = {attention / "v", c.d_model, inner, plain};
  out = {attention / "o", inner, c.d_model, plain};
  if (c.gated_gelu) gate = {dense / "wi_0", c.d_model, c.d_ff, plain};
  up = {dense / (c.gated_gelu ? "wi_1" : "wi"), c.d_model, c.d_ff, plain};
  down = {dense / "wo", c.d_ff, c.d_model, plain};
}

T5Encoder::T5Encoder(const nn::Scope& s, const T5Config& c)
    : config_(c),
      embedding_(s / "shared", c.vocab_size, c.d_model),
      bucket_bias_(s / "encoder.block.0.layer.0.SelfAttention.relative_attention_bias",
                   c.relative_attention_num_buckets, c.num_heads),
      blocks_(nn::repeat<Block>(s / "encoder.block", c.num_layers, c)),
      final_norm_(s / "encoder.final_layer_norm", c.d_model, c.layer_norm_epsilon) {}

Tensor T5Encoder::position_bias(int64_t length) const {
  std::vector<int64_t> buckets;
  for (int64_t i = 0; i < length * length; ++i) buckets.push_back(bucket_of(i % length - i / length, config_));
  const Tensor index = from_vector(buckets, bucket_bias_.weight.device()).reshape({length, length});
  return bucket_bias_(index).movedim(-1, 0);
}

Tensor T5Encoder::operator()(const std::vector<int64_t>& tokens) const {
  for (const int64_t token : tokens) {
    require(token >= 0 && token < config_.vocab_size, "the token ", token, " is outside T5's vocabulary of ",
            config_.vocab_size, "; the tokeniser belongs to another model");
  }
  const auto heads = [&](const Tensor& x) {
    return x.unflatten(-1, {config_.num_heads, config_.d_kv}).transpose(0, 1);
  };
  const Tensor bias = position_bias(std::ssize(tokens));
  Tensor x = embedding_(from_vector(tokens, embedding_.weight.device())).to(DType::f32);
  for (const Block& block : blocks_) {
    // Prompts are short, so the scores are simply stored. T5 does not scale them.
    Tensor h = block.attention_norm(x);
    const Tensor scores = matmul(heads(block.query(h)), heads(block.key(h)).transpose(1, 2)) + bias;
    x = x + block.out(matmul(softmax(scores, -1), heads(block.value(h))).transpose(0, 1).flatten(1));
    h = block.feed_forward_norm(x);
    x = x + block.down(config_.gated_gelu ? gelu_tanh(block.gate(h)) * block.up(h) : relu(block.up(h)));
  }
  return final_norm_(x);
}

}  // namespace kinema
