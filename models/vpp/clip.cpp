#include "models/vpp/clip.h"

#include "engine/nn/sinusoid.h"
#include "engine/ops/ops.h"

namespace kinema::vpp {
namespace {

using nn::Linear;
using nn::Scope;

const char* pick(ClipLayout layout, const char* hugging_face, const char* openai) {
  return layout == ClipLayout::hugging_face ? hugging_face : openai;
}

int64_t inner_width(const ClipConfig& c, ClipLayout layout) {
  return layout == ClipLayout::openai ? 4 * c.width : c.inner;
}

nn::Attention clip_attention(const Scope& layer, const ClipConfig& c, ClipLayout layout) {
  const int64_t w = c.width;
  require(w % c.heads == 0, layer.name(), ": the width ", w, " cannot be cut into ", c.heads, " heads");
  if (layout == ClipLayout::hugging_face) {
    const Scope s = layer / "self_attn";
    return {{s / "q_proj", w, w}, {s / "k_proj", w, w}, {s / "v_proj", w, w}, {s / "out_proj", w, w}, c.heads};
  }
  const Scope s = layer / "attn";
  Linear all;
  all.weight = s.parameter("in_proj_weight", {3 * w, w}, nn::fan_in_uniform(w));
  all.bias = s.parameter("in_proj_bias", {3 * w}, nn::constant(0));
  return {all.outputs(0, w), all.outputs(w, w), all.outputs(2 * w, w), {s / "out_proj", w, w}, c.heads};
}

}  // namespace

ClipText::Layer::Layer(const Scope& s, const ClipConfig& c, ClipLayout layout)
    : attention(clip_attention(s, c, layout)),
      attention_norm(s / pick(layout, "layer_norm1", "ln_1"), c.width),
      mlp{{s / pick(layout, "mlp.fc1", "mlp.c_fc"), c.width, inner_width(c, layout)},
          gelu_sigmoid,
          {s / pick(layout, "mlp.fc2", "mlp.c_proj"), inner_width(c, layout), c.width}},
      mlp_norm(s / pick(layout, "layer_norm2", "ln_2"), c.width) {}

ClipText::ClipText(const Scope& s, const ClipConfig& c, ClipLayout layout)
    : tokens_(s / pick(layout, "embeddings.token_embedding", "token_embedding"), c.vocabulary, c.width,
              nn::normal(0.02)),
      positions_(s.parameter(pick(layout, "embeddings.position_embedding.weight", "positional_embedding"),
                             {c.positions, c.width}, nn::normal(0.01))),
      layers_(nn::repeat<Layer>(s / pick(layout, "encoder.layers", "transformer.resblocks"), c.layers, c, layout)),
      norm_(s / pick(layout, "final_layer_norm", "ln_final"), c.width) {}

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
    : text_(s / "text_model", c, ClipLayout::hugging_face) {
  if (position_encoding) position_code_ = nn::Sinusoid(c.width, s.device())(arange(c.positions, s.device()));
}

Tensor ContextEncoder::operator()(const Tensor& ids, const Tensor& valid) const {
  Tensor y = text_(ids, valid);
  if (position_code_.defined()) y = y + position_code_.narrow(0, 0, ids.size(1));
  return cat({y, y}, -1);
}

GoalEncoder::GoalEncoder(const Scope& s, const ClipConfig& c)
    : text_(s, c, ClipLayout::openai),
      projection_(s.parameter("text_projection", {c.width, c.projected}, nn::fan_in_uniform(c.width))) {}

Tensor GoalEncoder::operator()(const Tensor& ids) const {
  return matmul(gather_rows(text_(ids), argmax(ids.to(DType::f32), 1, true)), projection_);  // it has the largest id
}

void declare_unread_clip_weights(const Scope& context, const Scope& goal, const ClipConfig& c) {
  constexpr ClipConfig kVision{.positions = 50, .width = 768, .heads = 12};
  constexpr int64_t kPatch = 32;
  const nn::Init zero = nn::constant(0);
  context.parameter("text_projection.weight", {c.projected, c.width}, zero);
  goal.parameter("logit_scale", {}, zero);
  const Scope s = goal / "visual";
  s.parameter("class_embedding", {kVision.width}, zero);
  s.parameter("positional_embedding", {kVision.positions, kVision.width}, zero);
  s.parameter("proj", {kVision.width, c.projected}, zero);
  s.parameter("conv1.weight", {kVision.width, 3, kPatch, kPatch}, zero);
  nn::repeat<ClipText::Layer>(s / "transformer.resblocks", kVision.layers, kVision, ClipLayout::openai);
  for (const char* name : {"ln_pre", "ln_post"}) const nn::LayerNorm norm(s / name, kVision.width);
}

}  // namespace kinema::vpp
