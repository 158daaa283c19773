#include "trainers/core/recipe.h"

#include "data/video.h"
#include "engine/io/checksum.h"
#include "trainers/core/log.h"
#include "trainers/core/weights_file.h"

namespace kinema::trainers {
namespace {

Checkpoint import_checkpoint(const Recipe& recipe, const std::filesystem::path& file) {
  require(recipe.format.read != nullptr, file, " is a file, and the recipe ", recipe.name,
          " reads only run folders and their checkpoints");
  return recipe.format.read(file);
}

Checkpoint read_checkpoint(const Recipe& recipe, const std::filesystem::path& path) {
  if (std::filesystem::is_directory(path)) return load_checkpoint(path);
  if (data::extension_of(path) != ".safetensors") return import_checkpoint(recipe, path);
  Checkpoint weights = read_weights_file(path);
  if (!weights.recipe.empty()) return weights;
  if (recipe.format.is_folder) return import_checkpoint(recipe, path);
  weights.recipe = recipe.name;
  return weights;
}

/// With the settings that it hands on to this recipe.
Checkpoint adopted(const Recipe& recipe, Checkpoint checkpoint) {
  require(checkpoint.recipe == recipe.name, checkpoint.source, " is a checkpoint of kinema-", checkpoint.recipe,
          ", expected one of kinema-", recipe.name);
  std::erase_if(checkpoint.settings, [&](const Assignment& a) {
    const bool is_foreign = a.key.starts_with("custom.") && !recipe.settings.has(a.key);
    if (is_foreign) checkpoint.foreign_keys.push_back(a.key);
    return is_foreign || lasts_one_attempt(a.key);
  });
  for (const std::string& key : checkpoint.foreign_keys)
    note_once(concat(key, " belongs to the program that wrote ", checkpoint.source, ", and has no effect here"));
  for (Assignment& a : checkpoint.settings) a.source = Source::checkpoint;
  return checkpoint;
}

}  // namespace

Recipe::Recipe(std::string recipe_name) : name(std::move(recipe_name)) { loop.declare(settings); }

OptimizerConfig& Recipe::add_optimizer(const std::string& network) {
  other_optimizers[network].declare(settings, network + "_optimizer");
  return other_optimizers[network];
}

std::filesystem::path Recipe::sample(const SampleRequest& /*request*/) {
  fail("the recipe ", name, " makes no samples. To train it, set sample.every=0");
}

int64_t Recipe::generate_like(const StateDict& /*batch*/) {
  fail("the recipe ", name, " has no sampler for --sampler to time");
}

void Recipe::recall_split(const Checkpoint* checkpoint, bool trains) {
  const bool resumes = trains && checkpoint != nullptr && checkpoint->step > 0 && !checkpoint->split.empty();
  holdout.options = {trains, loop.accepts_other_data, note_once, resumes};
  if (checkpoint != nullptr) holdout.recall(checkpoint->split);
}

std::string Recipe::check_frozen(const std::string& network, const StateDict& weights,
                                 const std::string& source) const {
  std::string digest = concat(network, ':', io::digest(weights));
  for (const std::string& known : loop.frozen_digests) {
    require(known == digest || !known.starts_with(network + ':') || loop.accepts_other_weights, source,
            " has other weights than the ", network,
            " that this run was trained with. Give those, or set accept.weights=true");
  }
  return digest;
}

std::string Recipe::tie_frozen(const std::string& network, const StateDict& weights, const std::string& source) {
  const std::string digest = check_frozen(network, weights, source);
  std::erase_if(loop.frozen_digests, [&](const std::string& known) { return known.starts_with(network + ':'); });
  return *loop.frozen_digests.insert(std::ranges::lower_bound(loop.frozen_digests, digest), digest);
}

Checkpoint Recipe::open_checkpoint(const std::filesystem::path& path, Prefer prefer) const {
  const auto candidates = locate_checkpoints(path, prefer);
  for (const auto& found : candidates) {
    try {
      return adopted(*this, read_checkpoint(*this, found));
    } catch (const DamagedCheckpoint& damage) {
      if (&found == &candidates.back()) throw;
      note(concat("warning: ", damage.what(), ". Trying the next checkpoint"));
    }
  }
  if (const auto file = format.file_in ? format.file_in(path) : ""; !file.empty())
    return adopted(*this, import_checkpoint(*this, file));
  fail(path, " holds no checkpoint: expected checkpoints/step-N/, or what the authors' trainer saves");
}

}  // namespace kinema::trainers
