#include "models/vpp/video_former.h"

#include "engine/ops/ops.h"
#include "models/vpp/unet.h"

namespace kinema::vpp {
namespace {

using nn::Linear;
using nn::Scope;
using Kind = FormerConfig::Kind;

const Linear::Options kNoBias{.bias = false};

nn::Attention gathering(const Scope& s, const FormerConfig& c) {
  const int64_t width = c.latent_dim, inner = c.heads * c.dim_head;
  return {{s / "to_q", width, inner, kNoBias},
          {s / "to_k", width, inner, kNoBias},
          {s / "to_v", width, inner, kNoBias},
          {s / "to_out", inner, width, kNoBias},
          c.heads};
}

std::optional<nn::Attention> temporal(const Scope& s, const FormerConfig& c) {
  if (c.kind != Kind::across_frames) return {};
  const int64_t w = c.latent_dim;
  require(w % c.heads == 0, "latent_dim (", w, ") must be a multiple of Former_heads (", c.heads, ")");
  const Linear all(s / "qkv", w, 3 * w);
  return nn::Attention{all.outputs(0, w), all.outputs(w, w), all.outputs(2 * w, w), {s / "proj", w, w}, c.heads};
}

Scope mlp_of(const Scope& layer, const FormerConfig& c) { return layer / (c.kind == Kind::across_frames ? 2 : 1); }

}  // namespace

VideoFormer::Layer::Layer(const Scope& s, const FormerConfig& c)
    : media_norm(s / "0.norm_media", c.latent_dim),
      latent_norm(s / "0.norm_latents", c.latent_dim),
      gather(gathering(s / 0, c)),
      across_frames(temporal(s / 1, c)),
      mlp_norm(mlp_of(s, c) / 0, c.latent_dim),
      mlp{{mlp_of(s, c) / 1, c.latent_dim, 4 * c.latent_dim, kNoBias},
          gelu,
          {mlp_of(s, c) / 3, 4 * c.latent_dim, c.latent_dim, kNoBias}} {}

Tensor VideoFormer::Layer::operator()(Tensor x, const Tensor& media) const {  // [batch * frames, tokens, width] each
  const Tensor queries = latent_norm(x);
  x = x + gather(queries, cat({media_norm(media), queries}, 1));
  if (across_frames) x = x + across_frames->along(1, x.unflatten(0, {-1, kFrames})).flatten(0, 1);
  return x + mlp(mlp_norm(x));
}

VideoFormer::VideoFormer(const Scope& s, const FormerConfig& c) {
  const int64_t width = c.latent_dim;
  if (c.kind == Kind::linear) {
    projection_ = Linear(s, c.condition_dim, width);
    return;
  }
  require(c.num_time_embeds == kFrames, "Former_num_time_embeds must be the video model's ", kFrames, " frames, got ",
          c.num_time_embeds);
  require(c.num_latents >= kFrames, "num_latents must be at least one for each of ", kFrames, " frames, got ",
          c.num_latents);
  latents_ = s.parameter("latents", {kFrames, c.num_latents / kFrames, width}, nn::normal(1));
  frame_code_ = s.parameter("time_pos_emb", {kFrames, 1, width}, nn::normal(1));
  embed_ = {{s / "goal_emb.0", c.condition_dim, 2 * width}, gelu, {s / "goal_emb.2", 2 * width, width}};
  layers_ = nn::repeat<Layer>(s / "layers", c.depth, c);
  norm_.emplace(s / "norm", width);
}

Tensor VideoFormer::operator()(const Tensor& features) const {
  if (!norm_) return projection_(features).flatten(1, 2);
  const int64_t batch = features.size(0);
  const Tensor media = (embed_(features) + frame_code_).flatten(0, 1);
  Tensor x = latents_.unsqueeze(0).expand({batch, -1, -1, -1}).flatten(0, 1);
  for (const Layer& layer : layers_) x = layer(x, media);
  return (*norm_)(x).reshape({batch, -1, x.size(-1)});
}

}  // namespace kinema::vpp
