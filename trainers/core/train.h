// Starting a run: its folder, its settings and where it begins.
#pragma once

#include "trainers/core/recipe.h"

namespace kinema::trainers {

struct TrainRequest {
  Assignments settings;
  /// Chooses the run folder. Only the first rank calls it.
  std::function<std::filesystem::path()> folder;
  /// Go on from the folder's newest checkpoint, if it has one.
  bool resume = false;
  /// Otherwise go on from this checkpoint, ours or the authors', or from the last of this run.
  std::filesystem::path start_from;
  /// Take only the model and the weights that `export` would: the run starts at step 0, with a fresh optimiser.
  bool weights_only = false;
  /// The file that the settings were read from, if any.
  std::filesystem::path config;
  /// Gives another recipe of the same kind. With it, `weights_only` can start a model of other settings.
  std::function<std::unique_ptr<Recipe>()> make_twin;
};

/// Settings that a checkpoint holds are the defaults; those of the request override them, and each difference is
/// reported. Throws Interrupted after saving, if a signal asks it to stop.
void train(Recipe& recipe, const TrainRequest& request);

}  // namespace kinema::trainers
