#include "trainers/dcae/authors_files.h"

#include "engine/io/file.h"
#include "engine/io/torch_file.h"
#include "engine/io/weights.h"
#include "trainers/core/output_names.h"
#include "trainers/dcae/model_keys.h"
#include "trainers/dcae/recipe.h"
#include "trainers/interop/accelerate.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "checkpoint-";

void read_training_state(Checkpoint& checkpoint, const fs::path& folder) {
  checkpoint.source = folder;
  checkpoint.step = step_in_name(fs::canonical(folder), kPrefix);
  require(checkpoint.step >= 0, folder, " must be named checkpoint-N, since nothing else holds its step");

  const nn::Weights model({Device::meta()}), discriminator({Device::meta()});
  const dcae::Autoencoder autoencoder(model.root(), config_of(checkpoint.part("model")));
  read_adam(checkpoint, "optimizer", io::read_torch(AccelerateFiles(folder).optimizer), parameter_names(model));

  const AccelerateFiles second(folder, 1);
  const StateDict& weights = checkpoint.parts["discriminator"] = io::read_weights(second.model);
  dcae::Discriminator::Config config{weights.at("main.0.weight").size(0), 1};
  while (weights.contains(concat("main.", 3 * (config.n_layers + 1), ".weight"))) ++config.n_layers;
  checkpoint.settings.push_back({"discriminator.ndf", config.ndf, folder});
  checkpoint.settings.push_back({"discriminator.n_layers", config.n_layers, folder});
  const dcae::Discriminator patch_gan(discriminator.root(), autoencoder.config().in_channels, config);
  read_adam(checkpoint, "discriminator_optimizer", io::read_torch(second.optimizer), parameter_names(discriminator));

  if (!fs::exists(folder / "ema.pth")) return;
  const StateDict averaged = io::read_weights(folder / "ema.pth");  // with the live buffers, which we do not keep twice
  for (const std::string& name : parameter_names(model)) checkpoint.parts["ema"].set(name, averaged.at(name));
}

StateDict row_major(const StateDict& tensors) {
  StateDict dense;
  for (const auto& [name, tensor] : tensors) dense.set(name, tensor.contiguous());
  return dense;
}

/// `network` is "model" or "discriminator". One that has not learnt is written as `weights` are.
void write_learner(const DcaeRecipe& recipe, const Checkpoint& checkpoint, const fs::path& folder,
                   const std::string& network, const nn::Weights& weights) {
  const bool is_model = network == "model", has_learnt = checkpoint.parts.contains(network);
  const OptimizerConfig& config = is_model ? recipe.loop : recipe.other_optimizers.at(network);
  const StateDict state = has_learnt ? checkpoint.part(is_model ? "optimizer" : network + "_optimizer") : StateDict();
  const double factor = recipe.loop.lr_factor(checkpoint.step);
  AccelerateFiles(folder, is_model ? 0 : 1)
      .write(has_learnt ? checkpoint.part(network) : weights.state_dict(),
             adam_state_dict(state, parameter_names(weights), config, factor),
             scheduler_state_dict(config.lr, factor, checkpoint.step * recipe.loop.schedule.ticks_per_step));
}

Checkpoint read_far_checkpoint(const fs::path& file) {
  Checkpoint checkpoint{
      .source = file, .recipe = "dcae", .parts = {{"model", io::read_weights(file)}, {"optimizer", {}}}};
  require(checkpoint.part("model").contains("encoder.conv_out.weight") &&
              checkpoint.part("model").contains("decoder.conv_in.weight"),
          file, " is not a state dict of DC-AE: expected keys such as encoder.conv_out.weight");
  const fs::path folder = fs::absolute(file).parent_path();
  const bool is_checkpoint = file.filename() == "model.safetensors" &&
                             (step_in_name(folder, kPrefix) >= 0 || fs::exists(folder / "optimizer.bin"));
  const bool names_folder = is_checkpoint || file.stem() == "diffusion_pytorch_model" || file.filename() == "ema.pth";
  const fs::path model_file = names_folder ? folder / "config.json" : fs::path(file).replace_extension(".json");
  if (fs::exists(model_file)) checkpoint.settings = read_model_file(model_file);
  if (is_checkpoint) read_training_state(checkpoint, folder);
  return checkpoint;
}

void write_model_file_beside(const DcaeRecipe& recipe, const fs::path& file) {
  io::write_file_atomically(fs::path(file).replace_extension(".json"), to_model_file(recipe.autoencoder().config()));
}

void write_far_checkpoint(const DcaeRecipe& recipe, const Checkpoint& checkpoint, const fs::path& out) {
  const dcae::Config& config = recipe.autoencoder().config();
  if (names_a_file(out, {".pth", ".pt", ".safetensors"})) {
    write_model_file_beside(recipe, out);
    return io::write_torch(out, row_major(recipe.model().state_dict()));
  }

  const nn::Weights fresh({Device::cpu(), recipe.loop.seed});  // FAR needs a discriminator, even if we trained none
  const dcae::Discriminator discriminator(fresh.root(), config.in_channels, recipe.discriminator_config());
  StateDict averaged = checkpoint.part("model");
  averaged.merge(checkpoint.averages());
  io::write_folder_atomically(out / concat("checkpoint-", checkpoint.step), [&](const fs::path& folder) {
    write_learner(recipe, checkpoint, folder, "model", recipe.model());
    write_learner(recipe, checkpoint, folder, "discriminator", fresh);
    io::write_torch(folder / "ema.pth", averaged);
    io::write_file_atomically(folder / "config.json", to_model_file(config));
  });
}

}  // namespace

fs::path far_weights_in(const fs::path& folder) {
  for (const char* name : {"model.safetensors", "diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin"}) {
    if (fs::exists(folder / name)) return folder / name;
  }
  return newest_weights_in(fs::exists(folder / "models") ? folder / "models" : folder, kPrefix);
}

Format far_format(const DcaeRecipe& recipe) {
  return {.read = read_far_checkpoint,
          .write = [&](const Checkpoint& checkpoint,
                       const fs::path& out) { write_far_checkpoint(recipe, checkpoint, out); },
          .file_in = far_weights_in,
          .is_folder = true,
          .write_beside = [&](const fs::path& file) { write_model_file_beside(recipe, file); }};
}

}  // namespace kinema::trainers
