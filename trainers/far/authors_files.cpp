#include "trainers/far/authors_files.h"

#include "engine/io/file.h"
#include "engine/io/json.h"
#include "engine/io/torch_file.h"
#include "engine/io/weights.h"
#include "models/far/network.h"
#include "trainers/core/log.h"
#include "trainers/core/output_names.h"
#include "trainers/dcae/authors_files.h"
#include "trainers/dcae/option_files.h"
#include "trainers/interop/accelerate.h"
#include "trainers/interop/own_settings.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;

const std::string kInit = "models.model_cfg.transformer.init_cfg.";

/// What the weights do not show. Their files record nothing, so the other settings are those that they do show.
const auto kUnseen = {"vae.scaling_factor",    "model.patch_size",     "model.context_patch_size",
                      "model.axes_dims_rope",  "model.slope_scale",    "model.short_term_ctx_winsize",
                      "compat.bf16_positions", "compat.bf16_timesteps"};

Checkpoint read_weights(const fs::path& file) {
  const StateDict weights = io::read_weights(file);
  require(weights.contains("x_embedder.weight"), file, " is not a state dict of FAR: expected x_embedder.weight");
  const far::Config c = far::config_of(weights);
  Checkpoint checkpoint{.source = file, .recipe = "far", .parts = {{"model", weights}, {"optimizer", {}}}};
  checkpoint.settings = {{"model.type", far::kTypeNames[static_cast<int>(c.type)], file},
                         {"model.num_layers", c.num_layers, file},
                         {"model.num_attention_heads", c.num_attention_heads, file},
                         {"model.attention_head_dim", c.attention_head_dim, file},
                         {"model.condition", far::kConditionNames[static_cast<int>(c.condition)], file},
                         {"model.num_classes", c.num_classes, file}};

  const fs::path folder = fs::canonical(file).parent_path();
  const bool is_whole = file.filename() == "model.safetensors" && step_in_name(folder, "checkpoint-") >= 0;
  const bool has_average = is_whole && fs::exists(folder / "ema.pth");
  std::ranges::copy(settings_in(has_average ? folder / "ema.pth" : file), std::back_inserter(checkpoint.settings));
  if (!is_whole) return checkpoint;
  checkpoint.source = folder;
  checkpoint.step = step_in_name(folder, "checkpoint-");
  const nn::Weights order({Device::meta()});
  const far::Network network(order.root(), c);
  read_adam(checkpoint, "optimizer", io::read_torch(AccelerateFiles(folder).optimizer), parameter_names(order));
  if (has_average) checkpoint.parts["ema"] = io::read_weights(folder / "ema.pth");
  return checkpoint;
}

/// As test.py takes an option file.
Checkpoint read_tested(const fs::path& options) {
  OptionFile file(options);
  const auto named = file.take(kInit + "pretrained_path"), run = file.take("path.pretrain_network");
  const fs::path weights = named ? file.locate(*named) : run ? far_weights_in(file.locate(*run)) : fs::path();
  require(!weights.empty(), options, " names no weights: set pretrained_path, or path.pretrain_network to a run");
  Checkpoint checkpoint = read_weights(weights);
  const bool rounds = file.take("mixed_precision") == io::Object("bf16");
  for (const char* key : {"compat.bf16_positions", "compat.bf16_timesteps"})
    checkpoint.settings.push_back({key, rounds, options});
  for (const Assignment& a : read_transformer_options(options)) checkpoint.settings.push_back(a);
  return checkpoint;
}

void write(const Recipe& recipe, const Checkpoint& checkpoint, const fs::path& out) {
  if (const std::string scale = to_toml(recipe.settings.value("vae.scaling_factor")); std::stod(scale) != 1)
    note(concat("the authors' code needs the latents' scale: set its autoencoder's scaling_factor to ", scale));
  StateDict averaged = checkpoint.part("model");
  averaged.merge(checkpoint.averages());
  if (names_a_file(out, {".pth", ".pt", ".safetensors"}))
    return write_with_settings(out, recipe.model().state_dict(), recipe.settings, kUnseen);
  const double factor = recipe.loop.lr_factor(checkpoint.step);
  io::write_folder_atomically(out / concat("checkpoint-", checkpoint.step), [&](const fs::path& folder) {
    AccelerateFiles(folder).write(
        checkpoint.part("model"),
        adam_state_dict(checkpoint.part("optimizer"), parameter_names(recipe.model()), recipe.loop, factor),
        scheduler_state_dict(recipe.loop.lr, factor, checkpoint.step));
    write_with_settings(folder / "ema.pth", averaged, recipe.settings, kUnseen);
  });
}

}  // namespace

Format transformer_format(const Recipe& recipe) {
  const auto read = [](const fs::path& file) {
    return file.extension() == ".yml" || file.extension() == ".yaml" ? read_tested(file) : read_weights(file);
  };
  return {.read = read,
          .write = [&](const Checkpoint& checkpoint, const fs::path& out) { write(recipe, checkpoint, out); },
          .file_in = far_weights_in,
          .is_folder = true};
}

Assignments read_transformer_options(const fs::path& path) {
  OptionFile file(path);
  for (const char* text : {"loss.weighting_scheme=uniform", "loss.clean_context_ratio=0", "vae.scaling_factor=1",
                           "eval.roll_out=true", "test_data.use_latent=false"})
    file.settings.push_back(parse_override(text, "FAR's code"));
  for (const auto& [theirs, ours] : std::initializer_list<std::pair<std::string, const char*>>{
           {kInit + "type", "model.type"},
           {kInit + "pretrained_path", "model.pretrained"},
           {kInit + "config.condition_cfg.type", "model.condition"},
           {kInit + "config.condition_cfg.num_classes", "model.num_classes"},
           {kInit + "config.condition_cfg.num_action_classes", "model.num_classes"},
           {kInit + "config.out_channels", "model.in_channels"},
           {"models.model_cfg.vae.from_config_pretrained", "vae.checkpoint"},
           {"datasets.sample.use_latent", "test_data.use_latent"},
           {"datasets.train.use_latent", "data.use_latent"},
           {"val.sample_cfg.unroll_length", "sample.frames"},
           {"val.sample_cfg.sample_trajectory_per_video", "eval.tries"}})
    file.copy(theirs, ours);
  file.copy_all(kInit + "config.", "model.");
  for (const char* key : {"clean_context_ratio", "weighting_scheme", "training_type"})
    file.copy(concat("models.", key), concat("loss.", key));
  for (const char* key : {"guidance_scale", "num_inference_steps"})
    file.copy(concat("val.sample_cfg.", key), concat("sampling.", key));
  for (const char* moot : {"val.val_pipeline", "val.sample_cfg.use_kv_cache", "val.sample_cfg.sample_size",
                           "models.model_cfg.transformer.gradient_checkpointing"})
    file.take(moot);
  require(file.take("models.context_timestep_idx").value_or(-1).as_int() == -1, path,
          ": context_timestep_idx must be -1");
  const fs::path scheduler = file.locate(file.require_option("models.model_cfg.scheduler.from_pretrained"));
  for (const auto& [key, value] : io::read_json(scheduler).items()) {
    if (!key.as_string().starts_with('_')) file.settings.push_back({"noise." + key.as_string(), value, scheduler});
  }
  return read_common_far_options(file, "FARTrainer", "vae");
}

}  // namespace kinema::trainers
