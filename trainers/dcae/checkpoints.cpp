#include "trainers/dcae/checkpoints.h"

#include "engine/io/file.h"
#include "engine/io/safetensors.h"
#include "engine/io/torch_file.h"
#include "engine/io/weights.h"
#include "trainers/core/output_names.h"
#include "trainers/core/torch_optimizer.h"
#include "trainers/dcae/model_keys.h"
#include "trainers/dcae/recipe.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;
using io::Object;
using Names = std::vector<std::string>;

/// A network that learns: our names for its parts, and what accelerate puts after the stems of its files.
struct Learner {
  const char *network, *optimizer, *suffix;
};
constexpr Learner kAutoencoder{"model", "optimizer", ""};
constexpr Learner kDiscriminator{"discriminator", "discriminator_optimizer", "_1"};

/// In the order in which PyTorch's optimiser numbers them.
Names parameter_names(const nn::Weights& weights) {
  Names names;
  for (const nn::Weight& weight : weights.all()) {
    if (weight.role != nn::Role::buffer) names.push_back(weight.name);
  }
  return names;
}

/// N of checkpoint-N, or -1.
int64_t step_in_name(const fs::path& folder) {
  long step = -1;
  int length = 0;
  const std::string name = folder.filename();
  return std::sscanf(name.c_str(), "checkpoint-%12ld%n", &step, &length) == 1 && length == std::ssize(name) ? step : -1;
}

void read_optimizer(Checkpoint& checkpoint, const fs::path& folder, const Learner& learner, const Names& names) {
  const Object file = io::read_torch(folder / concat("optimizer", learner.suffix, ".bin"));
  const Object group = file["param_groups"][0];
  const auto set = [&](const char* key, const Object& value) {
    checkpoint.settings.push_back({concat(learner.optimizer, '.', key), value, folder});
  };
  set("lr", group.find("initial_lr").value_or(group["lr"]));
  for (const char* key : {"betas", "eps", "weight_decay"}) set(key, group[key]);

  checkpoint.parts[learner.optimizer] = read_adam_state(file, names);
}

void read_training_state(Checkpoint& checkpoint, const fs::path& folder) {
  checkpoint.source = folder;
  checkpoint.step = step_in_name(fs::canonical(folder));
  require(checkpoint.step >= 0, folder, " must be named checkpoint-N, since nothing else holds its step");

  const nn::Weights model({Device::meta()}), discriminator({Device::meta()});
  const dcae::Autoencoder autoencoder(model.root(), config_of(checkpoint.part("model")));
  read_optimizer(checkpoint, folder, kAutoencoder, parameter_names(model));

  const StateDict& weights = checkpoint.parts["discriminator"] = io::read_weights(folder / "model_1.safetensors");
  dcae::Discriminator::Config config{weights.at("main.0.weight").size(0), 1};
  while (weights.contains(concat("main.", 3 * (config.n_layers + 1), ".weight"))) ++config.n_layers;
  checkpoint.settings.push_back({"discriminator.ndf", config.ndf, folder});
  checkpoint.settings.push_back({"discriminator.n_layers", config.n_layers, folder});
  const dcae::Discriminator patch_gan(discriminator.root(), autoencoder.config().in_channels, config);
  read_optimizer(checkpoint, folder, kDiscriminator, parameter_names(discriminator));

  if (!fs::exists(folder / "ema.pth")) return;
  const StateDict averaged = io::read_weights(folder / "ema.pth");  // with the live buffers, which we do not keep twice
  for (const std::string& name : parameter_names(model)) checkpoint.parts["ema"].set(name, averaged.at(name));
}

StateDict row_major(const StateDict& tensors) {
  StateDict dense;
  for (const auto& [name, tensor] : tensors) dense.set(name, tensor.contiguous());
  return dense;
}

void write_learner(const DcaeRecipe& recipe, const Checkpoint& checkpoint, const fs::path& folder,
                   const Learner& learner, const nn::Weights& weights) {
  const auto file = [&](const char* stem, const char* type) { return folder / concat(stem, learner.suffix, type); };
  const bool has_learnt = checkpoint.parts.contains(learner.network);
  io::write_safetensors(file("model", ".safetensors"),
                        has_learnt ? checkpoint.part(learner.network) : weights.state_dict(), {{"format", "pt"}});

  const StateDict own = has_learnt ? checkpoint.part(learner.optimizer) : StateDict();
  const auto setting = [&](const char* key) { return recipe.settings.value(concat(learner.optimizer, '.', key)); };
  const double base = setting("lr").as_double(), rate = base * recipe.loop.lr_factor(checkpoint.step);
  const Object group = Object::dict({{"lr", rate},
                                     {"initial_lr", base},
                                     {"betas", Object::tuple(setting("betas").elements())},
                                     {"eps", setting("eps")},
                                     {"weight_decay", setting("weight_decay")},
                                     {"maximize", false}});
  io::write_torch(file("optimizer", ".bin"), adam_state_dict(own, parameter_names(weights), group));

  const int64_t ticks = checkpoint.step * recipe.settings.value("compat.schedule_ticks_per_step").as_int();
  io::write_torch(file("scheduler", ".bin"), Object::dict({{"base_lrs", Object::list({base})},
                                                           {"last_epoch", ticks},
                                                           {"_step_count", ticks + 1},
                                                           {"_last_lr", Object::list({rate})},
                                                           {"lr_lambdas", Object::list({Object()})}}));
}

}  // namespace

fs::path far_weights_in(const fs::path& folder) {
  for (const char* name : {"model.safetensors", "diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin"}) {
    if (fs::exists(folder / name)) return folder / name;
  }
  fs::path latest;
  std::error_code none;
  for (const fs::path& entry :
       fs::directory_iterator(fs::exists(folder / "models") ? folder / "models" : folder, none)) {
    if (step_in_name(entry) > step_in_name(latest)) latest = entry;
  }
  return latest.empty() ? latest : latest / "model.safetensors";
}

Checkpoint read_far_checkpoint(const fs::path& file) {
  Checkpoint checkpoint{
      .source = file, .recipe = "dcae", .parts = {{"model", io::read_weights(file)}, {"optimizer", {}}}};
  require(checkpoint.part("model").contains("encoder.conv_out.weight") &&
              checkpoint.part("model").contains("decoder.conv_in.weight"),
          file, " is not a state dict of DC-AE: expected keys such as encoder.conv_out.weight");
  const fs::path folder = fs::absolute(file).parent_path();
  const bool is_checkpoint =
      file.filename() == "model.safetensors" && (step_in_name(folder) >= 0 || fs::exists(folder / "optimizer.bin"));
  const bool names_folder = is_checkpoint || file.stem() == "diffusion_pytorch_model" || file.filename() == "ema.pth";
  const fs::path model_file = names_folder ? folder / "config.json" : fs::path(file).replace_extension(".json");
  if (fs::exists(model_file)) checkpoint.settings = read_model_file(model_file);
  if (is_checkpoint) read_training_state(checkpoint, folder);
  return checkpoint;
}

void write_far_checkpoint(const DcaeRecipe& recipe, const Checkpoint& checkpoint, const fs::path& out) {
  const dcae::Config& config = recipe.autoencoder().config();
  if (names_a_file(out, {".pth", ".pt", ".safetensors"})) {
    io::write_file_atomically(fs::path(out).replace_extension(".json"), to_model_file(config));
    return io::write_torch(out, row_major(recipe.model().state_dict()));
  }

  const nn::Weights fresh({Device::cpu(), recipe.loop.seed});  // FAR needs a discriminator, even if we trained none
  const dcae::Discriminator discriminator(fresh.root(), config.in_channels, recipe.discriminator_config());
  StateDict averaged = checkpoint.part("model");
  averaged.merge(checkpoint.averages());
  io::write_folder_atomically(out / concat("checkpoint-", checkpoint.step), [&](const fs::path& folder) {
    write_learner(recipe, checkpoint, folder, kAutoencoder, recipe.model());
    write_learner(recipe, checkpoint, folder, kDiscriminator, fresh);
    io::write_torch(folder / "ema.pth", averaged);
    io::write_file_atomically(folder / "config.json", to_model_file(config));
  });
}

}  // namespace kinema::trainers
