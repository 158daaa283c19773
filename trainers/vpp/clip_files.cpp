#include "trainers/vpp/clip_files.h"

#include "engine/io/weights.h"
#include "engine/ops/index.h"
#include "models/vpp/clip.h"
#include "trainers/interop/lookup.h"

namespace kinema::trainers {
namespace {

constexpr std::pair<std::string_view, std::string_view> kOpenaiNames[] = {
    {"text_model.", ""},
    {"vision_model.", "visual."},
    {"embeddings.position_embedding.weight", "positional_embedding"},
    {"embeddings.patch_embedding", "conv1"},
    {"embeddings.", ""},
    {"encoder.layers", "transformer.resblocks"},
    {"self_attn.q_proj.", "attn.in_proj_"},
    {"self_attn.out_proj", "attn.out_proj"},
    {"layer_norm1", "ln_1"},
    {"layer_norm2", "ln_2"},
    {"mlp.fc1", "mlp.c_fc"},
    {"mlp.fc2", "mlp.c_proj"},
    {"final_layer_norm", "ln_final"},
    {"pre_layrnorm", "ln_pre"},
    {"post_layernorm", "ln_post"},
    {"text_projection.weight", "text_projection"},
    {"visual_projection.weight", "visual.proj"},
};

bool has(const std::string& key, std::string_view part) { return key.find(part) != key.npos; }

std::string replaced(std::string key, std::string_view part, std::string_view by) {
  return has(key, part) ? key.replace(key.find(part), part.size(), by) : key;
}

}  // namespace

StateDict text_half_of(const StateDict& hugging_face) {
  StateDict half;
  for (const auto& [key, tensor] : hugging_face) {
    if (key.starts_with("text_") && !key.ends_with("position_ids")) half.set(key, tensor);
  }
  return half;
}

StateDict in_openai_layout(const StateDict& hugging_face) {
  StateDict renamed;
  for (const auto& entry : hugging_face) {
    auto [key, tensor] = entry;
    if (key.ends_with("position_ids") || has(key, ".k_proj.") || has(key, ".v_proj.")) continue;
    if (has(key, ".q_proj."))
      tensor = cat({tensor, hugging_face.at(replaced(key, "q_proj", "k_proj")),
                    hugging_face.at(replaced(key, "q_proj", "v_proj"))},
                   0);
    if (key.ends_with("_projection.weight")) tensor = tensor.transpose(0, 1);
    renamed.set(respelled(key, kOpenaiNames), tensor);
  }
  return renamed;
}

nn::Init from_openai_layout(const nn::Init& source) {
  return [source](const std::string& key, const Dims& shape, Device device) {
    if (key.ends_with("_projection.weight"))
      return source(respelled(key, kOpenaiNames), {shape[1], shape[0]}, device).transpose(0, 1);
    for (int64_t third = 0; const char* part : {".q_proj.", ".k_proj.", ".v_proj."}) {
      if (has(key, part)) {
        const std::string joined = respelled(replaced(key, part, ".q_proj."), kOpenaiNames);
        return source(joined, shape.with(0, 3 * shape[0]), device).narrow(0, third * shape[0], shape[0]);
      }
      ++third;
    }
    return source(respelled(key, kOpenaiNames), shape, device);
  };
}

void declare_rest_of_clip(const nn::Scope& s, int64_t projected) {
  constexpr vpp::ClipConfig kVision{.positions = 50, .width = 768, .inner = 3072, .heads = 12};
  constexpr int64_t kPatch = 32;
  const nn::Init zero = nn::constant(0);
  s.parameter("logit_scale", {}, zero);
  s.parameter("visual_projection.weight", {projected, kVision.width}, zero);
  const nn::Scope vision = s / "vision_model";
  vision.parameter("embeddings.class_embedding", {kVision.width}, zero);
  vision.parameter("embeddings.position_embedding.weight", {kVision.positions, kVision.width}, zero);
  vision.parameter("embeddings.patch_embedding.weight", {kVision.width, 3, kPatch, kPatch}, zero);
  nn::repeat<vpp::ClipText::Layer>(vision / "encoder.layers", kVision.layers, kVision);
  for (const char* name : {"pre_layrnorm", "post_layernorm"}) const nn::LayerNorm norm(vision / name, kVision.width);
}

StateDict read_openai_clip(const std::filesystem::path& file) {
  StateDict weights;
  for (const auto& [key, tensor] : io::read_weights(file)) {
    if (key != "input_resolution" && key != "context_length" && key != "vocab_size") weights.set(key, tensor);
  }
  return weights;
}

}  // namespace kinema::trainers
