#include "trainers/vpp/pretrained.h"

#include <cmath>

#include "engine/core/policy.h"
#include "engine/core/random.h"
#include "engine/io/json.h"
#include "engine/io/torch_file.h"
#include "engine/io/weights.h"
#include "engine/ops/ops.h"
#include "trainers/interop/lookup.h"
#include "trainers/vpp/clip_files.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;
using io::Object;

/// Takes a file's word for some keys. A key that the user set otherwise is an error.
struct Settler {
  Settings& settings;
  fs::path file;

  void operator()(const std::string& key, const Object& value) const {
    const Object before = settings.value(key);
    const std::string origin = settings.origin(key);
    settings.apply({{key, value, file}});
    require(origin.empty() || settings.value(key) == before, key, " is ", to_toml(before), " (", origin, "), but ",
            file, " has ", to_toml(value), ". Leave the key out, or give the file that it describes");
  }
};

void expect(const Object& config, const char* key, const Object& wanted, bool by_default) {
  const auto found = config.find(key);
  require(found ? *found == wanted : by_default, config.where(), ": only ", key, " = ", wanted,
          " is supported, as in Stable Video Diffusion; got ", found.value_or(Object()));
}

Object config_in(const fs::path& folder, const char* name = "config.json") {
  require(fs::exists(folder / name), "there is no ", folder / name, ". Expected a model's folder as it is downloaded");
  return io::read_json(folder / name);
}

void open_video_model(const fs::path& folder, Settings& settings, FrozenSources& sources) {
  const Object scheduler = config_in(folder / "scheduler", "scheduler_config.json");
  expect(scheduler, "_class_name", "EulerDiscreteScheduler", true);
  expect(scheduler, "timestep_spacing", "leading", false);
  expect(scheduler, "timestep_type", "continuous", false);
  expect(scheduler, "prediction_type", "v_prediction", false);
  expect(scheduler, "use_karras_sigmas", true, false);
  Settler{settings, folder / "scheduler/scheduler_config.json"}("scheduler.sigma_max", scheduler["sigma_max"]);

  const Object unet = config_in(folder / "unet"), vae = config_in(folder / "vae");
  expect(unet, "_class_name", "UNetSpatioTemporalConditionModel", true);
  expect(unet, "transformer_layers_per_block", 1, true);
  for (const char* key : {"sample_size", "block_out_channels", "num_attention_heads", "layers_per_block",
                          "cross_attention_dim", "addition_time_embed_dim"})
    Settler{settings, folder / "unet/config.json"}(concat("unet.", key), unet[key]);
  for (const char* key : {"block_out_channels", "layers_per_block", "latent_channels"})
    Settler{settings, folder / "vae/config.json"}(concat("vae.", key), vae[key]);
  for (const auto& [name, source] : {std::pair("unet", &sources.unet), {"vae", &sources.vae}}) {
    const auto& [path, weights] = sources.files[name] = {folder / name, io::read_weights(folder / name)};
    *source = nn::pretrained(weights, path);
  }
}

/// The sizes that a text encoder's weights show.
void settle_text_encoders(const VppConfig::Pretrained& files, const StateDict& weights, Settings& settings) {
  const Settler settle{settings, !files.checkpoint.empty() ? files.checkpoint : files.text_encoder};
  const auto size = [&](const std::string& key, int axis) {
    require(weights.contains(key) && weights.at(key).rank() == 2, settle.file, " lacks the matrix ", key);
    return weights.at(key).size(axis);
  };
  const std::string context = kContextPrefix + "text_model.";
  settle("text_encoder.vocab_size", size(context + "embeddings.token_embedding.weight", 0));
  settle("text_encoder.hidden_size", size(context + "embeddings.token_embedding.weight", 1));
  settle("text_encoder.max_position_embeddings", size(context + "embeddings.position_embedding.weight", 0));
  settle("text_encoder.intermediate_size", size(context + "encoder.layers.0.mlp.fc1.weight", 0));
  settle("text_encoder.num_hidden_layers", count_layers(weights, context + "encoder.layers."));
  settle("language_goal.vocab_size", size(kGoalPrefix + "token_embedding.weight", 0));
  settle("language_goal.context_length", size(kGoalPrefix + "positional_embedding", 0));
  settle("language_goal.transformer_width", size(kGoalPrefix + "text_projection", 0));
  settle("language_goal.embed_dim", size(kGoalPrefix + "text_projection", 1));
  settle("language_goal.transformer_layers", count_layers(weights, kGoalPrefix + "transformer.resblocks."));
  if (files.text_encoder.empty()) return;

  const Object whole = config_in(files.text_encoder), text = whole.find("text_config").value_or(whole);
  expect(text, "hidden_act", "quick_gelu", true);
  if (const auto heads = text.find("num_attention_heads")) {
    const Settler from_config{settings, files.text_encoder / "config.json"};
    from_config("text_encoder.num_attention_heads", *heads);
    if (files.checkpoint.empty() && files.goal_encoder.empty()) from_config("language_goal.transformer_heads", *heads);
  }
}

}  // namespace

nn::Scope frozen_scope(const nn::Init& source, Device device, DType dtype) {
  return nn::Weights({.device = device, .frozen = true, .source = source, .matrix_type = dtype}).root();
}

void FrozenSources::make_up_the_rest() {
  // Each layer keeps the variance, so that the input still shows at the far end. The latents then get about the
  // deviation of the real VAE's, which makes them stand out from the UNet's noise.
  constexpr double kLatentDeviation = 1 / 0.18215;
  const nn::Init random = [](const std::string& name, const Dims& shape, Device device) {
    if (shape.size() < 2) return full(shape, name.ends_with("weight") ? 1 : 0, DType::f32, device);
    const double gain = std::sqrt(3.0) * (name == "quant_conv.weight" ? kLatentDeviation : 1);
    return random_uniform_within(gain / std::sqrt(shape.slice(1, shape.size()).product()), name, shape);
  };
  for (nn::Init* source : {&vae, &unet, &context, &goal}) {
    if (!*source) *source = random;
  }
}

StateDict read_text_encoders(const VppConfig::Pretrained& files) {
  StateDict weights;
  if (!files.checkpoint.empty()) {
    const StateDict all = io::weights_of(io::read_torch(files.checkpoint)["model"]);
    for (const std::string& prefix : {kContextPrefix, kGoalPrefix}) weights.merge(all.under(prefix), prefix);
  } else if (!files.text_encoder.empty()) {
    const StateDict clip = io::read_weights(files.text_encoder);
    weights.merge(text_half_of(clip), kContextPrefix);
    weights.merge(in_openai_layout(clip), kGoalPrefix);
  }
  if (!files.goal_encoder.empty()) {
    require(!weights.empty(),
            "pretrained.goal_encoder is only one of the two text encoders: also pass --text_encoder_path");
    weights.merge(read_openai_clip(files.goal_encoder), kGoalPrefix);
  }
  return weights;
}

FrozenSources open_pretrained(const VppConfig& config, Settings& settings) {
  const VppConfig::Pretrained& files = config.pretrained;
  FrozenSources sources;
  if (!files.video_model.empty()) open_video_model(files.video_model, settings, sources);
  if (const StateDict weights = read_text_encoders(files); !weights.empty()) {
    settle_text_encoders(files, weights, settings);
    const fs::path& both = !files.checkpoint.empty() ? files.checkpoint : files.text_encoder;
    sources.files["text_encoders"] = {both, weights};
    sources.context = nn::pretrained(weights.under(kContextPrefix), both);
    sources.goal = nn::pretrained(weights.under(kGoalPrefix), !files.goal_encoder.empty() ? files.goal_encoder : both);
  }
  return sources;
}

vpp::Foresight make_foresight(const VppConfig& config, const FrozenSources& sources, Device device,
                              Precision precision) {
  const PrecisionScope folding(Precision::fp32);
  const DType dtype = dtype_of(precision);
  const int64_t at_once = config.pretrained.samples_at_once;
  return {{frozen_scope(sources.vae, device, dtype), config.vae},
          {frozen_scope(sources.unet, device, dtype), config.unet},
          config.unet,
          precision,
          at_once > 0              ? at_once
          : has_cpu_policy(device) ? 1
                                   : 16};
}

}  // namespace kinema::trainers
