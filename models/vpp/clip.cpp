#include "models/vpp/clip.h"

#include "engine/nn/sinusoid.h"
#include "engine/ops/ops.h"

namespace kinema::vpp {
namespace {

using nn::Scope;

nn::Attention clip_attention(const Scope& s, const ClipConfig& c) {
  const int64_t w = c.width;
  require(w % c.heads == 0, s.name(), ": the width ", w, " cannot be cut into ", c.heads, " heads");
  return {{s / "q_proj", w, w}, {s / "k_proj", w, w}, {s / "v_proj", w, w}, {s / "out_proj", w, w}, c.heads};
}

}  // namespace

ClipText::Layer::Layer(const Scope& s, const ClipConfig& c)
    : attention(clip_attention(s / "self_attn", c)),
      attention_norm(s / "layer_norm1", c.width),
      mlp{{s / "mlp.fc1", c.width, c.inner}, gelu_sigmoid, {s / "mlp.fc2", c.inner, c.width}},
      mlp_norm(s / "layer_norm2", c.width) {}

ClipText::ClipText(const Scope& s, const ClipConfig& c)
    : tokens_(s / "embeddings.token_embedding", c.vocabulary, c.width, nn::normal(0.02)),
      positions_(s.parameter("embeddings.position_embedding.weight", {c.positions, c.width}, nn::normal(0.01))),
      layers_(nn::repeat<Layer>(s / "encoder.layers", c.layers, c)),
      norm_(s / "final_layer_norm", c.width) {}

Tensor ClipText::operator()(const Tensor& ids, const Tensor& valid) const {
  require(ids.rank() == 2 && ids.size(1) <= positions_.size(0), "CLIP takes at most ", positions_.size(0),
          " tokens a text, got ", ids);
  Tensor x = tokens_(ids) + positions_.narrow(0, 0, ids.size(1));
  for (const Layer& layer : layers_) {
    const Tensor h = layer.attention_norm(x);
    x = x + layer.attention(h, h, {.causal = true, .key_valid = valid});
    x = x + layer.mlp(layer.mlp_norm(x));
  }
  return norm_(x);
}

ContextEncoder::ContextEncoder(const Scope& s, const ClipConfig& c, bool position_encoding)
    : text_(s / "text_model", c) {
  if (position_encoding) position_code_ = nn::Sinusoid(c.width, s.device())(arange(c.positions, s.device()));
}

Tensor ContextEncoder::operator()(const Tensor& ids, const Tensor& valid) const {
  Tensor y = text_(ids, valid);
  if (position_code_.defined()) y = y + position_code_.narrow(0, 0, ids.size(1));
  return cat({y, y}, -1);
}

GoalEncoder::GoalEncoder(const Scope& s, const ClipConfig& c)
    : text_(s / "text_model", c), projection_(s / "text_projection", c.width, c.projected, {.bias = false}) {}

Tensor GoalEncoder::operator()(const Tensor& ids) const {
  return projection_(gather_rows(text_(ids), argmax(ids.to(DType::f32), 1, true)));  // it has the largest id
}

}  // namespace kinema::vpp
