#include "trainers/vpp/authors_files.h"

#include "engine/io/omegaconf.h"
#include "engine/io/torch_file.h"
#include "engine/io/weights.h"
#include "engine/io/yaml.h"
#include "trainers/core/log.h"
#include "trainers/core/spelling.h"
#include "trainers/interop/key_table.h"
#include "trainers/interop/lookup.h"
#include "trainers/vpp/clip_files.h"
#include "trainers/vpp/pretrained.h"
#include "trainers/vpp/recipe.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;
using io::Object;

/// Their keys that have an effect, and ours.
const KeyTable kKeys{
    {"lang_folder", "data.lang_folder"},
    {"min_window_size", "data.min_window_size"},
    {"seed", "train.seed"},
    {"batch_size", "train.batch_size"},
    {"max_epochs", "train.epochs"},
    {"log_every", "train.log_every"},
    {"num_workers", "machine.workers"},
    {"datamodule.datasets.lang_dataset.skip_frames", "data.skip_frames"},
    "model.latent_dim",
    "model.action_dim",
    "model.action_seq_len",
    "model.use_Former",
    "model.Former_depth",
    "model.Former_heads",
    "model.Former_dim_head",
    "model.Former_num_time_embeds",
    "model.num_latents",
    "model.max_length",
    "model.use_position_encoding",
    "model.use_all_layer",
    "model.extract_layer_idx",
    {"model.sampler_type", "sampling.sampler_type"},
    {"model.num_sampling_steps", "sampling.num_sampling_steps"},
    {"model.noise_scheduler", "sampling.noise_scheduler"},
    {"model.sigma_min", "sampling.sigma_min"},
    {"model.sigma_max", "sampling.sigma_max"},
    {"model.sigma_min", "loss.sigma_min"},
    {"model.sigma_max", "loss.sigma_max"},
    {"model.sigma_data", "loss.sigma_data"},
    {"model.sigma_sample_density_type", "loss.sigma_sample_density_type"},
    {"model.optimizer.learning_rate", "optimizer.lr"},
    {"model.optimizer.betas", "optimizer.betas"},
    {"model.optimizer.transformer_weight_decay", "optimizer.weight_decay"},
};

/// They lead to the machine where the file was written, so they count only if they exist here too.
const KeyTable kPaths{
    {"root_data_dir", "data.path"},
    {"model.pretrained_model_path", "pretrained.video_model"},
    {"model.text_encoder_path", "pretrained.text_encoder"},
};

/// An export keeps all of our settings under this key of `args`.
constexpr const char* kOwnSettings = "kinema";

/// From the list of what their loader does to a training image.
void add_transforms(Assignments& settings, const Object& transforms, const fs::path& file) {
  for (const Object& transform : transforms.elements()) {
    const std::string target = transform["_target_"].as_string(), name = target.substr(target.rfind('.') + 1);
    const auto take = [&](const char* key) { settings.push_back({concat("transforms.", key), transform[key], file}); };
    if (name == "Resize") {
      take("size");
    } else if (name == "RandomShiftsAug") {
      take("pad");
    } else if (name == "Normalize") {
      take("mean");
      take("std");
    } else {
      require(name == "ScaleImageTensor", file, ": the transform ", target, " is not supported");
    }
  }
}

Assignments settings_of(const Object& tree, const fs::path& file) {
  const auto value_of = [&](std::string_view key) {
    const auto found = find_path(tree, key);
    return found && !found->is_none() ? std::optional(io::resolve_references(tree, *found)) : std::nullopt;
  };
  require(
      value_of("model.obs_seq_len").value_or(1) == 1 && value_of("model.use_text_not_embedding").value_or(true) == true,
      file,
      ": only obs_seq_len 1 and use_text_not_embedding true are supported; the authors' code fails on others too");

  Assignments settings = kVppAsPublished.read(file);
  for (const KeyTable* keys : {&kKeys, &kPaths}) {
    for (Assignment a : keys->read_present(tree, file)) {
      a.value = io::resolve_references(tree, a.value);
      if (std::error_code unreadable; keys == &kKeys || fs::exists(a.value.as_string(), unreadable))
        settings.push_back(a);
    }
  }
  if (const auto steps = value_of("model.multistep"), length = value_of("model.action_seq_len"); steps && length)
    settings.push_back({"sampling.multistep", std::min(steps->as_int(), length->as_int()), file});
  if (const auto transforms = value_of("datamodule.transforms.train.rgb_static"))
    add_transforms(settings, *transforms, file);
  return settings;
}

/// Most of their keys mean nothing here, so one is suspect only if it is nearly a key that the file lacks.
void refuse_misspellings(const Object& tree, const fs::path& file) {
  std::vector<std::string> known = kKeys.their_names();
  known.emplace_back("model.multistep");
  for (const auto& [theirs, ours] : kPaths.rows) known.push_back(theirs);
  for (const auto& [key, line] : io::yaml_key_lines(file)) {
    if (const auto meant = nearest_spelling(key, known); meant && !find_path(tree, *meant))
      fail("unknown key ", key, " (", file, " line ", line, "). Did you mean ", *meant, "?");
  }
}

Assignments own_settings(const Object& stored, const fs::path& file) {
  Assignments settings = settings_in(stored, file);
  std::erase_if(settings, [](const Assignment& a) {
    std::error_code unreadable;
    const bool is_path = a.value.kind() == Object::Kind::string && a.value.as_string().starts_with('/');
    return is_path && !fs::exists(a.value.as_string(), unreadable);
  });
  return settings;
}

/// The sizes that are constants in their code.
void add_sizes(Assignments& settings, const StateDict& weights, const fs::path& file) {
  const auto matrix = [&](const std::string& key) {
    require(weights.contains(key) && weights.at(key).rank() == 2, file,
            " is not a checkpoint of Video Prediction Policy: it lacks ", key);
    return weights.at(key);
  };
  const std::string policy = "model.inner_model.";
  const bool is_linear = weights.contains("Video_Former.weight");
  settings.push_back({"model.condition_dim",
                      matrix(is_linear ? "Video_Former.weight" : "Video_Former.goal_emb.0.weight").size(1), file});
  settings.push_back({"model.goal_dim", matrix(policy + "lang_emb.0.weight").size(1), file});
  settings.push_back({"model.embed_dim", matrix(policy + "tok_emb.weight").size(0), file});
  settings.push_back({"model.n_enc_layers", count_layers(weights, policy + "encoder.blocks."), file});
  settings.push_back({"model.n_dec_layers", count_layers(weights, policy + "decoder.blocks."), file});
}

std::vector<nn::Weight> listed_weights(const VppRecipe& recipe) {
  const vpp::ClipConfig goal = recipe.config->goal_encoder();
  const nn::Weights text({.device = Device::meta(), .frozen = true}), clip({.device = Device::meta(), .frozen = true});
  const vpp::ContextEncoder context_encoder(text.root(), recipe.config->context, false);
  text.root().parameter("text_projection.weight", {goal.projected, goal.width}, nn::constant(0));
  const vpp::GoalEncoder goal_encoder(clip.root(), goal);
  declare_rest_of_clip(clip.root(), goal.projected);
  StateDict frozen;
  frozen.merge(text.state_dict(), kContextPrefix);
  frozen.merge(in_openai_layout(clip.state_dict()), kGoalPrefix);
  std::vector<nn::Weight> all = recipe.model().all();
  for (const auto& [name, tensor] : frozen) all.push_back({name, tensor, nn::Role::frozen});
  return all;
}

/// The planner's weights, and both text encoders' if there are any.
void write_checkpoint(const VppRecipe& recipe, const fs::path& file) {
  StateDict weights = recipe.model().state_dict();
  const StateDict text_encoders = read_text_encoders(recipe.config->pretrained);
  if (!text_encoders.empty()) recipe.check_frozen("text_encoders", text_encoders, "CLIP");
  weights.merge(text_encoders);

  const Settings& settings = recipe.settings;
  for (const auto& [key, theirs] : std::initializer_list<std::pair<const char*, Object>>{
           {"model.causal_cross_attention", true},
           {"model.fps", 4},
           {"model.state_dim", 0},
           {"statistics.action_mean", Object::list()},
           {"data.cameras", Object::list({"rgb_static", "rgb_gripper"})},
           {"loss.sigma_data", 0.5},
           {"model.embed_dim", 384},
           {"model.n_heads", 8},
           {"model.n_enc_layers", 4},
           {"model.n_dec_layers", 4}}) {
    if (settings.value(key) == theirs) continue;
    note(concat("warning: ", key, " is ", to_toml(settings.value(key)), ", but the authors' code has ", to_toml(theirs),
                " built in, so it will not run this policy as it was trained"));
  }

  Object args = kPaths.write(settings, kKeys.write(settings));
  io::write_torch(file,
                  Object::dict({{"model", weights}, {"args", args.set(kOwnSettings, dict_of(settings.values()))}}));
}

}  // namespace

Assignments read_vpp_yaml(const fs::path& file) {
  const Object tree = io::read_yaml(file);
  require(find_path(tree, "model.latent_dim").has_value(), file,
          " is not a training configuration of Video Prediction Policy: it lacks model.latent_dim");
  refuse_misspellings(tree, file);
  if (find_path(tree, "use_ckpt_path").value_or(false) == true)
    note(concat("warning: use_ckpt_path has no effect; to start from those weights, pass --init ",
                tree["ckpt_path"].as_string()));
  Assignments settings = settings_of(tree, file);
  settings.push_back({"train.precision", "pytorch", file});
  return settings;
}

Checkpoint read_vpp_checkpoint(const fs::path& file) {
  const Object saved = io::read_torch(file);
  const Object args = io::unwrap_omegaconf(saved.find("args").value_or(Object::dict()));
  const auto own = find_path(args, kOwnSettings);
  Checkpoint checkpoint{file, "vpp", own ? own_settings(*own, file) : settings_of(args, file)};

  StateDict& planner = checkpoint.parts["model"];
  bool has_text_encoders = false;
  for (const auto& [key, tensor] : io::weights_of(saved["model"])) {
    if (key.starts_with(kContextPrefix) || key.starts_with(kGoalPrefix)) {
      has_text_encoders = true;
    } else {
      planner.set(key, tensor);
    }
  }
  if (has_text_encoders) checkpoint.settings.push_back({"pretrained.checkpoint", fs::absolute(file).string(), file});
  add_sizes(checkpoint.settings, planner, file);
  checkpoint.parts["optimizer"] = {};
  return checkpoint;
}

Format vpp_format(const VppRecipe& recipe) {
  return {.read = read_vpp_checkpoint,
          .write = [&](const Checkpoint&, const fs::path& file) { write_checkpoint(recipe, file); },
          .weights = [&] { return listed_weights(recipe); }};
}

}  // namespace kinema::trainers
