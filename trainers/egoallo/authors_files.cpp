#include "trainers/egoallo/authors_files.h"

#include "engine/io/file.h"
#include "engine/io/torch_file.h"
#include "engine/io/weights.h"
#include "engine/io/yaml.h"
#include "trainers/core/log.h"
#include "trainers/core/output_names.h"
#include "trainers/egoallo/config.h"
#include "trainers/egoallo/recipe.h"
#include "trainers/interop/accelerate.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;
using io::Object;

constexpr std::string_view kPrefix = "checkpoints_";
constexpr const char* kModelTag = "!!python/object:egoallo.network.EgoDenoiserConfig";

Assignments read_run_config(const fs::path& file) {
  Assignments settings = authors_fields().read_present(io::read_yaml(file), file);
  std::erase_if(settings,
                [](const Assignment& a) { return a.key.starts_with("model.") || a.key.starts_with("machine."); });
  for (Assignment& a : settings) {
    a.folder = file.parent_path() / "../../..";  // their script ran above experiments/NAME/vN
    if (a.value.kind() != Object::Kind::instance) continue;
    fs::path path;
    for (const Object& part : a.value.arguments()) path /= part.as_string();
    a.value = path.string();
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
  for (const auto& [field, key] : authors_fields().rows) {
    if (!field.starts_with(prefix) || field.find('.', prefix.size()) != std::string::npos) continue;
    const std::string value = yaml_of(settings.value(key));
    text += concat(indent, field.substr(prefix.size()), ": ",
                   field.ends_with("_path") ? concat("!!python/object/apply:pathlib.PosixPath [", value, "]") : value,
                   '\n');
  }
  return text;
}

fs::path weights_in(const fs::path& folder) {
  const fs::path own = AccelerateFiles(folder).model;
  return fs::exists(own) ? own : newest_weights_in(folder, kPrefix);
}

Checkpoint read_checkpoint(const fs::path& file) {
  const fs::path folder = fs::absolute(file).lexically_normal().parent_path();
  const fs::path run = fs::exists(folder / "model_config.yaml") ? folder : folder.parent_path(),
                 model_file = run / "model_config.yaml";
  if (file.extension() == ".safetensors" && !fs::exists(model_file) && step_in_name(folder, kPrefix) < 0)
    return {.source = file, .recipe = "egoallo", .parts = {{"model", io::read_weights(file)}, {"optimizer", {}}}};
  require(
      file.extension() == ".safetensors" && fs::exists(model_file), file,
      " is not an EgoAllo checkpoint: expected checkpoints_N/model.safetensors, with model_config.yaml one folder up");
  Checkpoint checkpoint{file,
                        "egoallo",
                        {{"kinema.mask_self_attention", false, file}},
                        std::max<int64_t>(step_in_name(folder, kPrefix), 0)};
  checkpoint.parts = {{"model", io::read_weights(file)}, {"optimizer", {}}};
  const auto lines = io::yaml_key_lines(model_file);
  for (const auto& [field, value] : io::read_yaml(model_file).items()) {
    const std::string& key = field.as_string();
    const std::string origin = concat(model_file, lines.contains(key) ? concat(" line ", lines.at(key)) : "");
    if (key != "d_cond") checkpoint.settings.push_back({"model." + key, value, origin});
  }
  if (fs::exists(run / "run_config.yaml")) append(checkpoint.settings, read_run_config(run / "run_config.yaml"));
  const AccelerateFiles files(folder);
  if (fs::exists(files.scheduler)) checkpoint.step = io::read_torch(files.scheduler)["last_epoch"].as_int();
  if (!fs::exists(files.optimizer)) return checkpoint;

  EgoAlloRecipe shapes;
  shapes.settings.apply(checkpoint.settings);
  shapes.build({.device = Device::meta(), .synthetic = true});
  read_adam(checkpoint, "optimizer", io::read_torch(files.optimizer), parameter_names(shapes.model()));
  return checkpoint;
}

void write_checkpoint(const EgoAlloRecipe& recipe, const Checkpoint& checkpoint, const fs::path& folder) {
  const Settings& settings = recipe.settings;
  names_a_file(folder, {".safetensors"});  // or else it is refused
  const std::string model_yaml = concat(kModelTag, '\n', yaml_fields(settings, "model.", ""));
  const fs::path model_file = folder / "model_config.yaml";
  require(!fs::exists(model_file) || io::MappedFile(model_file).bytes() == model_yaml, folder,
          " holds the checkpoints of another model or of the authors' code; choose another --out");
  if (recipe.config->generic_body)
    note("warning: this model was trained on the generic body, so its betas are not SMPL-H's");

  const double factor = recipe.loop.lr_factor(checkpoint.step);
  io::expect_output(folder / "run_config.yaml");
  io::write_folder_atomically(folder / concat(kPrefix, checkpoint.step), [&](const fs::path& own) {
    const AccelerateFiles files(own);
    files.write(recipe.model().state_dict(),
                adam_state_dict(checkpoint.part("optimizer"), parameter_names(recipe.model()), recipe.loop, factor),
                scheduler_state_dict(recipe.loop.lr, factor, checkpoint.step));
    // They also register the scheduler for checkpointing.
    io::write_file_atomically(own / "custom_checkpoint_0.pkl", io::MappedFile(files.scheduler).bytes());
  });
  if (!fs::exists(model_file)) io::write_file_atomically(model_file, model_yaml);
  io::write_file_atomically(
      folder / "run_config.yaml",
      concat("!!python/object:__main__.EgoAlloTrainConfig\nexperiment_name: kinema\n", yaml_fields(settings, "", ""),
             "loss: !!python/object:egoallo.training_loss.TrainingLossConfig\n", yaml_fields(settings, "loss.", "  "),
             "  loss_weights:\n", yaml_fields(settings, "loss.loss_weights.", "    "), "model: ", kModelTag, '\n',
             yaml_fields(settings, "model.", "  ")));
}

}  // namespace

Format egoallo_format(const EgoAlloRecipe& recipe) {
  return {
      .read = read_checkpoint,
      .write = [&](const Checkpoint& checkpoint, const fs::path& out) { write_checkpoint(recipe, checkpoint, out); },
      .file_in = weights_in,
      .is_folder = true};
}

}  // namespace kinema::trainers
