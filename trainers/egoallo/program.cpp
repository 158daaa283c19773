// The authors' flags.
#include <algorithm>

#include "trainers/egoallo/config.h"
#include "trainers/egoallo/recipe.h"

namespace kinema::trainers {
namespace {

constexpr int kEval = Alias::eval, kSample = Alias::sample, kScoring = kEval | kSample;

/// Their parser takes hyphens and underscores alike.
std::string flag(const std::string& name) {
  std::string hyphenated = name;
  std::ranges::replace(hyphenated, '_', '-');
  return hyphenated == name ? "--" + name : concat("--", name, ",--", hyphenated);
}

/// A setting that is true or false has two switches: --a.b and --a.no-b.
void add_flags(std::vector<Alias>& aliases, const Settings& settings, int commands, const std::string& name,
               const std::string& key) {
  if (settings.value(key).kind() != io::Object::Kind::boolean) return aliases.push_back({commands, flag(name), key});
  aliases.push_back({commands, flag(name), key, "true"});
  aliases.push_back({commands, flag(std::string(name).insert(name.rfind('.') + 1, "no_")), key, "false"});
}

void prepare(Recipe& recipe, const Invocation& invocation) {
  recipe.settings.apply(invocation.settings);
  dynamic_cast<EgoAlloRecipe&>(recipe).prepare(invocation.source, invocation.out);
}

}  // namespace

Program egoallo_program() {
  const EgoAlloRecipe defaults;
  std::vector<Alias> aliases{{Alias::train, flag("config.experiment_name"), Alias::kExperiment},
                             {Alias::train, flag("restore_checkpoint_dir"), Alias::kCheckpoint},
                             {Alias::kRestored, flag("checkpoint_dir"), Alias::kCheckpoint},
                             {Alias::train | kScoring, flag("smplh_npz_path"), "body.path"},
                             {kScoring, flag("dataset_hdf5_path"), "data.path"},
                             {kScoring, flag("dataset_files_path"), "data.files"},
                             {kEval, flag("subseq_len"), "eval.subseq_len"},
                             {kSample, flag("traj_root"), "sample.head"}};
  for (const auto& [field, key] : authors_fields().rows)
    add_flags(aliases, defaults.settings, Alias::kConfigured, "config." + field, key);
  for (const char* name : {"num_samples", "guidance_mode", "guidance_inner", "guidance_post"})
    add_flags(aliases, defaults.settings, kScoring, name, concat("sample.", name));
  for (const char* name :
       {"clip", "head", "T_device_cpf", "floor_z", "glasses_x_angle_offset", "start_index", "traj_length"})
    add_flags(aliases, defaults.settings, kSample, name, concat("sample.", name));

  const OwnCommand preparing{"prepare",
                             "FOLDER",
                             "Turn AMASS or BVH files into an HDF5 file and its list",
                             prepare,
                             {{Alias::own, flag("smplh_npz_path"), "body.path"},
                              {Alias::own, flag("gender_conversion"), "prepare.gender_conversion"}}};
  return {.summary = "EgoAllo: a diffusion model of the body's motion, given the head's",
          .make_recipe = [] { return std::make_unique<EgoAlloRecipe>(); },
          .aliases = std::move(aliases),
          .presets = {{"published", {"egoallo/published", {"data.train_splits", "eval.every", "train.precision"}}}},
          .own_commands = {preparing},
          .script_preset = "published"};
}

}  // namespace kinema::trainers
