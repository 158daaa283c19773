#include "trainers/genmo/authors_files.h"

#include "engine/io/torch_file.h"
#include "engine/io/weights.h"
#include "engine/ops/index.h"
#include "trainers/core/log.h"
#include "trainers/genmo/options.h"
#include "trainers/genmo/recipe.h"
#include "trainers/interop/key_table.h"
#include "trainers/interop/lightning.h"

namespace kinema::trainers {

namespace fs = std::filesystem;
using namespace genmo;
using io::Object;

namespace {

/// Our exports keep here the settings that give the weights their meaning. The authors' code ignores it.
constexpr const char* kOwnSettings = "kinema_settings";
constexpr int64_t kTableRows = 5000;
const std::string kDenoiser = concat(kDenoiserScope, '.');

bool starts_with_any(std::string_view key, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return key.starts_with(prefix); });
}

/// Not a table that we compute, nor part of a body model or a frozen network.
bool belongs_to_network(std::string_view key) {
  return !key.ends_with(".pe") &&
         !starts_with_any(key, {"endecoder", "pipeline.endecoder", "pipeline.denoiser3d.endecoder", "body_model",
                                "feature_extractor"});
}

/// The legacy branch has embedders in the denoiser that it never runs.
bool is_unused(std::string_view key) {
  return key.starts_with(kDenoiser) &&
         !starts_with_any(key.substr(kDenoiser.size()),
                          {"blocks.", "embed_timestep.", "embed_text.", "text_encoder_layers.", "final_layer.",
                           "pred_cam_head.", "static_conf_head.", "add_cond_linear."});
}

/// The authors store no settings, so they are read off the tensors. What those do not show is as in the main branch.
Object::Items settings_of(const Object& weights) {
  const auto has = [&](const std::string& key) { return weights.contains(key + ".weight"); };
  const auto size = [&](const std::string& key, int axis) { return weights[key + ".weight"].as_tensor().size(axis); };
  const int64_t width = size(kDenoiser + "add_cond_linear", 0);
  int64_t layers = 0;
  std::vector<int64_t> reading;
  for (; has(concat(kDenoiser, "blocks.", layers, ".norm1")); ++layers) {
    if (has(concat(kDenoiser, "text_encoder_layers.", layers, ".norm2"))) reading.push_back(layers);
  }
  const bool reads = has(kDenoiser + "embed_text"),
             generates = reads || has("music_embedder.fc1") || has("audio_embedder.0");
  const double hidden = static_cast<double>(size(kDenoiser + "blocks.0.mlp.fc1", 0)),
               ratio = hidden / static_cast<double>(width);
  Object::Items items{
      {"model.latent_dim", width},
      {"model.num_layers", layers},
      {"model.mlp_ratio", ratio * static_cast<double>(width) < hidden ? std::nextafter(ratio, INFINITY) : ratio},
      {"model.encode_text", reads},
      {"model.text_encoder_mode", reading.empty()                 ? "none"
                                  : std::ssize(reading) == layers ? "all"
                                  : reading.size() == 1           ? "first"
                                                                  : concat("every_", reading[1])},
      {"model.regression_only", !generates},
      {"model.train_modes", generates ? "regression,diffusion" : "regression"},
      {"compat.local_vel_transpose", false}};
  if (reads) items.emplace_back("model.encoded_text_dim", size(kDenoiser + "embed_text", 1));
  if (has("imgseq_embedder.0")) items.emplace_back("model.imgseq_dim", size("imgseq_embedder.0", 0));
  if (has("music_embedder.fc1")) items.emplace_back("model.encoded_music_dim", size("music_embedder.fc1", 1));
  if (has("audio_embedder.0")) {
    items.emplace_back("model.audio_channels",
                       Object::list({size("audio_encoder.0.conv1", 0), size("audio_encoder.3.conv1", 0),
                                     size("audio_encoder.5.conv1", 0)}));
  }

  Object conditions = Object::list();
  bool tells_presence = false;
  for (const auto& [condition, layer] : {std::pair{"obs", "learned_pos_linear"},
                                         {"f_cliffcam", "cliffcam_embedder.0"},
                                         {"f_imgseq", "imgseq_embedder.0"},
                                         {"f_cam_angvel", "cam_angvel_embedder.0"},
                                         {"encoded_music", "music_embedder.fc1"},
                                         {"encoded_audio", "audio_embedder.0"}}) {
    if (has(layer)) conditions.append(condition);
    tells_presence |= has(concat("cond_exists_embedder.", condition, ".0"));
  }
  items.insert(items.end(), {{"model.in_attr", conditions}, {"model.use_cond_exists_as_input", tells_presence}});
  return items;
}

/// With the denoiser's fixed tables, which are made on the device `tables`.
std::vector<nn::Weight> authors_weights(const GenmoRecipe& recipe, Device tables) {
  const Dims shape{kTableRows, 1, recipe.options->model.latent_dim};
  const Tensor table = tables == Device::meta()
                           ? empty(shape, DType::f32, tables)
                           : recipe.network().denoiser.position_code(arange(kTableRows, tables)).reshape(shape);
  std::vector<nn::Weight> weights;
  const auto add_table = [&](const std::string& scope) {
    weights.push_back({scope + "_pos_encoder.pe", table, nn::Role::frozen});
  };
  for (const nn::Weight& weight : recipe.model().all()) {
    if (weight.name == kDenoiser + "embed_timestep.time_embed.0.weight") {
      add_table(kDenoiser + "sequence");
      add_table(kDenoiser + "embed_timestep.sequence");
    }
    weights.push_back(weight);
    if (weight.name.starts_with(kDenoiser + "text_encoder_layers.") && weight.name.ends_with(".mlp.fc2.bias"))
      add_table(weight.name.substr(0, weight.name.rfind("mlp.")) + "motion");
  }
  return weights;
}

Checkpoint read_checkpoint(const fs::path& path) {
  const Object file = io::read_torch(path);
  require(file.is_mapping() && file.contains("state_dict"), path,
          " is not a checkpoint of GENMO: it has no state_dict");
  StateDict stored = io::weights_of(file["state_dict"]), weights, moments;
  if (stored.under("model.").size() == stored.size()) stored = stored.under("model.");
  std::vector<std::string> trained = parameter_names(stored);
  std::erase_if(trained, std::not_fn(belongs_to_network));
  for (const auto& [key, tensor] : stored) {
    if (belongs_to_network(key) && !is_unused(key)) weights.set(key, tensor);
  }
  require(weights.contains(kDenoiser + "add_cond_linear.weight"), path, " is not a checkpoint of GENMO: it has no ",
          kDenoiserScope);

  Checkpoint checkpoint{.source = path, .recipe = "genmo"};
  const auto set = [&](const std::string& key, const Object& value) {
    checkpoint.settings.push_back({key, value, path});
  };
  checkpoint.settings = settings_in(
      file.contains(kOwnSettings) ? file[kOwnSettings] : Object::dict(settings_of(Object(weights).from(path))), path);
  if (!file.contains(kOwnSettings) && std::ranges::any_of(trained, is_unused)) {
    std::string listed;
    for (const Assignment& a : Preset{"genmo/genmo_lg", {"endecoder.", "compat."}}.read(path)) {
      checkpoint.settings.push_back(a);
      listed += concat(' ', a.key, '=', to_toml(a.value));
    }
    note(concat(path, " has the keys of the legacy branch, so it is read with", listed));
  }
  read_lightning_state(checkpoint, file, trained);
  for (const auto& [key, tensor] : checkpoint.part("optimizer")) {
    if (!is_unused(key)) moments.set(key, tensor);
  }
  if (const auto schedulers = file.find("lr_schedulers");
      schedulers && schedulers->size() > 0 && (*schedulers)[0].contains("milestones")) {
    // A Counter, which is pickled with its dict as an argument.
    Object counts = (*schedulers)[0]["milestones"], milestones = Object::list();
    if (counts.kind() == Object::Kind::instance && !counts.arguments().empty()) counts = counts.arguments()[0];
    for (const auto& [at, count] : counts.items()) {
      for (int64_t i = 0; i < std::min<int64_t>(count.as_int(), 1000); ++i) milestones.append(at);
    }
    set("schedule.milestones", milestones);
    set("schedule.gamma", (*schedulers)[0]["gamma"]);
  }
  checkpoint.parts = {{"model", weights}, {"optimizer", moments}};
  return checkpoint;
}

void write_checkpoint(const GenmoRecipe& recipe, const Checkpoint& checkpoint, const fs::path& path) {
  StateDict weights;
  std::vector<std::string> trained;
  for (const auto& [key, tensor, role] : authors_weights(recipe, recipe.model().device())) {
    weights.set(key, tensor.detach());
    if (role == nn::Role::trained) trained.push_back(key);
  }
  const Object own = dict_of(only(recipe.settings.values(), {"model.", "compat.", "endecoder.", "diffusion.",
                                                             "schedule.", "body.model", "data.motion_frames"}));
  const Object optimizer =
      adam_state_dict(checkpoint.part("optimizer"), trained, recipe.loop, recipe.loop.lr_factor(checkpoint.step));
  io::write_torch(path, lightning_checkpoint("2.3.0", checkpoint.step, weights, optimizer)
                            .set("lr_schedulers", Object::list())
                            .set(kOwnSettings, own));
}

fs::path last_checkpoint_in(const fs::path& folder) {
  for (const fs::path& file : {folder / "checkpoints/last.ckpt", folder / "last.ckpt"}) {
    if (fs::exists(file)) return file;
  }
  return {};
}

}  // namespace

Format genmo_format(const GenmoRecipe& recipe) {
  return {
      .read = read_checkpoint,
      .write = [&](const Checkpoint& checkpoint, const fs::path& out) { write_checkpoint(recipe, checkpoint, out); },
      .file_in = last_checkpoint_in,
      .weights = [&] { return authors_weights(recipe, Device::meta()); }};
}

}  // namespace kinema::trainers
