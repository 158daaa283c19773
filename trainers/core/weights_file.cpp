#include "trainers/core/weights_file.h"

#include "engine/io/file.h"
#include "engine/io/safetensors.h"
#include "engine/io/weights.h"
#include "trainers/core/toml_file.h"

namespace kinema::trainers {
namespace {

constexpr const char *kRecipe = "kinema.recipe", *kSettings = "kinema.settings", *kSplit = "kinema.split";

bool is_for_training(const std::string& key) {
  if (key == "train.seed" || key == "train.batch_size") return false;  // `eval` and `sample` use them too
  const std::string table = key.substr(0, key.find('.'));
  return lasts_one_attempt(key) || table.ends_with("optimizer") || table == "train" || table == "schedule" ||
         table == "checkpoint" || table == "parallel" || table == "adapt";
}

}  // namespace

void write_weights_file(const std::filesystem::path& file, const Recipe& recipe) {
  std::string settings;
  for (const Assignment& setting : recipe.settings.values()) {
    if (!is_for_training(setting.key)) settings += concat(setting.key, " = ", to_toml(setting.value), '\n');
  }
  io::write_safetensors(
      file, recipe.model().state_dict(),
      {{"format", "pt"}, {kRecipe, recipe.name}, {kSettings, settings}, {kSplit, recipe.holdout.record()}});
}

Checkpoint read_weights_file(const std::filesystem::path& file) {
  io::TensorFile stored = io::read_safetensors(file);
  auto& metadata = stored.metadata;
  const std::string& settings = metadata[kSettings];
  const std::shared_ptr<char[]> text(new char[settings.size()]);
  std::ranges::copy(settings, text.get());
  return {.source = file,
          .recipe = metadata[kRecipe],
          .settings = settings.empty() ? Assignments() : parse_toml(io::Reader(file).unpacked(text, settings.size())),
          .parts = {{"model", io::weights_of(stored.tensors)}, {"optimizer", {}}},
          .split = metadata[kSplit]};
}

}  // namespace kinema::trainers
