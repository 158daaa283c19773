// The authors' run folder: model_config.yaml and run_config.yaml, and Accelerate's files in checkpoints_STEP/.
#include <cinttypes>

#include "engine/io/file.h"
#include "engine/io/safetensors.h"
#include "engine/io/torch_file.h"
#include "engine/io/weights.h"
#include "engine/io/yaml.h"
#include "trainers/core/log.h"
#include "trainers/core/output_names.h"
#include "trainers/core/torch_optimizer.h"
#include "trainers/egoallo/recipe.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;
using io::Object;

constexpr const char* kWeightsFile = "model.safetensors";
constexpr const char* kModelTag = "!!python/object:egoallo.network.EgoDenoiserConfig";

/// -1 if it is not named as a checkpoint.
int64_t step_in_name(const fs::path& folder) {
  int64_t step = -1;
  return std::sscanf(folder.filename().c_str(), "checkpoints_%15" SCNd64, &step) == 1 ? step : -1;
}

/// The frozen ones too, which their optimiser is also given.
std::vector<std::string> parameter_names(const nn::Weights& weights) {
  std::vector<std::string> names;
  for (const nn::Weight& weight : weights.all()) names.push_back(weight.name);
  return names;
}

std::optional<Object> find_field(const Object& config, const std::string& field) {
  const size_t dot = field.find('.');
  const std::optional<Object> value = config.find(field.substr(0, dot));
  return value && dot != std::string::npos ? find_field(*value, field.substr(dot + 1)) : value;
}

Assignments read_run_config(const fs::path& file) {
  const Object config = io::read_yaml(file);
  Assignments settings;
  for (const auto& [field, key] : authors_fields()) {
    std::optional<Object> value = find_field(config, field);
    if (!value || key.starts_with("model.") || key.starts_with("machine.")) continue;
    if (value->kind() == Object::Kind::instance) {
      fs::path path;
      for (const Object& part : value->arguments()) path /= part.as_string();
      value = path.string();
    }
    // Their script ran above experiments/NAME/vN.
    settings.push_back({key, *value, file, file.parent_path() / "../../.."});
  }
  return settings;
}

/// In flow style. PyYAML takes a number with an exponent for a string unless it has a point.
std::string yaml_of(const Object& value) {
  std::string text;
  if (value.is_sequence()) {
    for (const Object& element : value.elements()) text += concat(text.empty() ? "" : ", ", yaml_of(element));
    return concat("!!python/tuple [", text, "]");
  }
  text = to_toml(value);
  if (value.kind() == Object::Kind::real && text.find('.') == std::string::npos) text.insert(text.find('e'), ".0");
  return text;
}

/// The fields directly under `prefix`.
std::string yaml_fields(const Settings& settings, const std::string& prefix, const std::string& indent) {
  std::string text;
  for (const auto& [field, key] : authors_fields()) {
    if (!field.starts_with(prefix) || field.find('.', prefix.size()) != std::string::npos) continue;
    const std::string value = yaml_of(settings.value(key));
    text += concat(indent, field.substr(prefix.size()), ": ",
                   field.ends_with("_path") ? concat("!!python/object/apply:pathlib.PosixPath [", value, "]") : value,
                   '\n');
  }
  return text;
}

}  // namespace

fs::path EgoAlloRecipe::authors_file_in(const fs::path& folder) const {
  if (fs::exists(folder / kWeightsFile)) return folder / kWeightsFile;
  fs::path newest;
  for (const fs::path& entry : fs::directory_iterator(folder)) {
    if (step_in_name(entry) > step_in_name(newest) && fs::exists(entry / kWeightsFile)) newest = entry;
  }
  return newest.empty() ? newest : newest / kWeightsFile;
}

Checkpoint EgoAlloRecipe::import_checkpoint(const fs::path& file) const {
  const fs::path folder = fs::absolute(file).lexically_normal().parent_path();
  const fs::path run = fs::exists(folder / "model_config.yaml") ? folder : folder.parent_path(),
                 model_file = run / "model_config.yaml";
  if (file.extension() == ".safetensors" && !fs::exists(model_file) && step_in_name(folder) < 0)
    return {.source = file, .recipe = name, .parts = {{"model", io::read_weights(file)}, {"optimizer", {}}}};
  require(
      file.extension() == ".safetensors" && fs::exists(model_file), file,
      " is not an EgoAllo checkpoint: expected checkpoints_N/model.safetensors, with model_config.yaml one folder up");
  Checkpoint checkpoint{
      file, name, {{"kinema.mask_self_attention", false, file}}, std::max<int64_t>(step_in_name(folder), 0)};
  checkpoint.parts = {{"model", io::read_weights(file)}, {"optimizer", {}}};
  const auto lines = io::yaml_key_lines(model_file);
  for (const auto& [field, value] : io::read_yaml(model_file).items()) {
    const std::string& key = field.as_string();
    const std::string origin = concat(model_file, lines.contains(key) ? concat(" line ", lines.at(key)) : "");
    if (key != "d_cond") checkpoint.settings.push_back({"model." + key, value, origin});
  }
  if (fs::exists(run / "run_config.yaml")) {
    const Assignments more = read_run_config(run / "run_config.yaml");
    checkpoint.settings.insert(checkpoint.settings.end(), more.begin(), more.end());
  }
  if (fs::exists(folder / "scheduler.bin"))
    checkpoint.step = io::read_torch(folder / "scheduler.bin")["last_epoch"].as_int();
  if (!fs::exists(folder / "optimizer.bin")) return checkpoint;

  EgoAlloRecipe shapes;
  shapes.settings.apply(checkpoint.settings);
  shapes.build({.device = Device::meta(), .synthetic = true});
  const Object optimizer = io::read_torch(folder / "optimizer.bin");
  checkpoint.parts["optimizer"] = read_adam_state(optimizer, parameter_names(shapes.model()));
  const Object group = optimizer["param_groups"][0];
  for (const auto& [field, key] :
       {std::pair("initial_lr", "lr"), {"betas", "betas"}, {"eps", "eps"}, {"weight_decay", "weight_decay"}}) {
    if (const auto value = group.find(field))
      checkpoint.settings.push_back({concat("optimizer.", key), *value, folder / "optimizer.bin"});
  }
  return checkpoint;
}

void EgoAlloRecipe::export_checkpoint(const Checkpoint& checkpoint, const fs::path& folder) const {
  names_a_file(folder, {".safetensors"});  // or else it is refused
  const std::string model_yaml = concat(kModelTag, '\n', yaml_fields(settings, "model.", ""));
  const fs::path model_file = folder / "model_config.yaml";
  require(!fs::exists(model_file) || io::MappedFile(model_file).bytes() == model_yaml, folder,
          " holds the checkpoints of another model or of the authors' code; choose another --out");
  if (config.generic_body) note("warning: this model was trained on the generic body, so its betas are not SMPL-H's");

  const double lr = loop.lr * loop.lr_factor(checkpoint.step);
  const Object group = Object::dict({{"lr", lr},
                                     {"initial_lr", loop.lr},
                                     {"betas", Object::tuple({loop.betas[0], loop.betas[1]})},
                                     {"eps", loop.eps},
                                     {"weight_decay", loop.weight_decay}});
  const Object scheduler = Object::dict({{"base_lrs", Object::list({loop.lr})},
                                         {"last_epoch", checkpoint.step},
                                         {"_step_count", checkpoint.step + 1},
                                         {"_last_lr", Object::list({lr})},
                                         {"lr_lambdas", Object::list({Object()})}});
  io::expect_output(folder / "run_config.yaml");
  io::write_folder_atomically(folder / concat("checkpoints_", checkpoint.step), [&](const fs::path& own) {
    io::write_torch(own / "optimizer.bin",
                    adam_state_dict(checkpoint.part("optimizer"), parameter_names(model()), group));
    for (const char* file : {"scheduler.bin", "custom_checkpoint_0.pkl"}) io::write_torch(own / file, scheduler);
    io::write_safetensors(own / kWeightsFile, model().state_dict(), {{"format", "pt"}});
  });
  if (!fs::exists(model_file)) io::write_file_atomically(model_file, model_yaml);
  io::write_file_atomically(
      folder / "run_config.yaml",
      concat("!!python/object:__main__.EgoAlloTrainConfig\nexperiment_name: kinema\n", yaml_fields(settings, "", ""),
             "loss: !!python/object:egoallo.training_loss.TrainingLossConfig\n", yaml_fields(settings, "loss.", "  "),
             "  loss_weights:\n", yaml_fields(settings, "loss.loss_weights.", "    "), "model: ", kModelTag, '\n',
             yaml_fields(settings, "model.", "  ")));
}

}  // namespace kinema::trainers
