// A trainer's command line. Every trainer takes the same commands and common flags, and adds its authors' flags.
#pragma once

#include "trainers/core/invocation.h"
#include "trainers/core/preset.h"
#include "trainers/core/recipe.h"

namespace kinema::trainers {

/// A flag that stands for a configuration key, or for one of the targets below.
struct Alias {
  enum Commands {
    train = 1,
    eval = 2,
    sample = 4,
    exporting = 8,
    bench = 16,
    describe = 32,

    own = 128,
    doctor = 256
  };
  /// The commands that start from a configuration, and those that start from a checkpoint. `doctor` takes the
  /// flags of `train`.
  static constexpr int kConfigured = train | bench | describe | doctor, kRestored = eval | sample | exporting;

  static constexpr const char* kCheckpoint = "@checkpoint";  ///< to load, or to go on from
  static constexpr const char* kWeights = "@weights";        ///< to start from, with nothing else of it
  static constexpr const char* kOut = "@out";
  static constexpr const char* kStampedOut = "@stamped";     ///< a new folder with the time after this name
  static constexpr const char* kExperiment = "@experiment";  ///< the next free experiments/NAME/vN
  static constexpr const char* kPreset = "@preset";
  static constexpr const char* kUnused = "@unused";  ///< accepted, with a note that it does nothing

  int commands;
  std::string flags;            ///< "-b,--batch_size"
  std::string key;              ///< if it holds a list, the flag takes several words
  const char* value = nullptr;  ///< given for a switch, which takes none
};

/// A command that only some models have, such as `prepare`. It takes one argument, --out, --threads and
/// table.key=value.
struct OwnCommand {
  const char *name, *argument, *help;
  /// The recipe is not built, and does not have the invocation's settings yet.
  std::function<void(Recipe&, const Invocation&)> run;
  std::vector<Alias> aliases;  ///< each for Alias::own
  bool takes_config = false;   ///< as its argument, which then gives the invocation its first settings
};

/// `prepare`, for a recipe whose data sets have a cache on disk.
OwnCommand cache_filling_command();

struct Program {
  std::string summary;
  std::function<std::unique_ptr<Recipe>()> make_recipe;
  std::vector<Alias> aliases;
  /// The authors' named configurations.
  std::map<std::string, Preset> presets;
  /// Other networks, such as a metric's or a discriminator, that `describe --network` lists.
  std::map<std::string, std::function<void(const nn::Scope&)>> other_networks;

  std::vector<OwnCommand> own_commands;
  /// Turns the authors' YAML file, given in place of a TOML file, into settings.
  std::function<Assignments(const std::filesystem::path&)> read_authors_config;
  /// The preset for a command line like the authors', which has flags but no command word and no configuration.
  std::string script_preset;
  /// For authors' flags that no alias can express: turns the words after the program's name into ours.
  std::function<std::vector<std::string>(std::vector<std::string>)> translate_command_line;
  /// What starts this program again as a rank, if its own words do not, as for a script that an interpreter runs.
  std::vector<std::string> rank_command;
};

/// The whole of `main`. Returns the exit status: 0, 2 for the user's mistakes, 128 + N for a run that signal N stopped,
/// and 1 for anything else.
int run_program(const Program& program, int argc, const char* const* argv);

}  // namespace kinema::trainers
