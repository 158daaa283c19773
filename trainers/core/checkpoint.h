// Checkpoints on disk; docs/training.md describes them.
#pragma once

#include <map>

#include "trainers/core/settings.h"

namespace kinema::trainers {

inline constexpr int64_t kCheckpointFormat = 2;

/// All that a run needs to go on, whether it came from our folder or from the authors' file.
struct Checkpoint {
  std::filesystem::path source;
  std::string recipe;  ///< "vqvae"
  Assignments settings;
  int64_t step = 0;
  std::optional<double> best_loss;  ///< the lowest held-out figure so far
  int64_t best_step = 0;            ///< 0 until then
  /// Each network by its name, then "optimizer", "NETWORK_optimizer", "ema", "loss_scale" and "log".
  std::map<std::string, StateDict> parts;
  /// The validation of this step was not finished, so a resumed run begins with it.
  bool owes_validation = false;
  bool failed_validation = false;  ///< the latest held-out loss was not finite
  std::vector<double> best_basis;  ///< a fingerprint of what `best_loss` was measured on
  std::string split;               ///< data::Holdout's record
  std::string routes;              ///< what decided which kernels a GPU ran
  /// Keys of [custom] that the recipe which opened it lacks. They are not in `settings`.
  std::vector<std::string> foreign_keys;

  /// An error if it is not there.
  const StateDict& part(const std::string& name) const;
  /// The moving averages of the model's parameters, if any were kept.
  StateDict averages() const { return parts.contains("ema") ? part("ema") : StateDict(); }
  /// The model as it is meant to be used: with its averages, unless the checkpoint's ema.use is false, and with any
  /// adapters merged.
  StateDict weights() const;
};

/// Which of a run's checkpoints stay.
struct Retention {
  int64_t newest = 2;
  int64_t every = 0;  ///< steps that are multiples of this stay too, as does the best
};

/// A folder whose files are missing, or are not the ones that were written.
class DamagedCheckpoint : public InputError {
 public:
  using InputError::InputError;
};

/// A `step-N` folder, after checking every file against its checksum.
Checkpoint load_checkpoint(const std::filesystem::path& folder);

enum class Prefer { best, last };

/// What a user's argument can mean, likeliest first: a checkpoint of ours or a file of the authors', or those in a run
/// folder or its `checkpoints`, from the preferred one on to ever older ones.
std::vector<std::filesystem::path> locate_checkpoints(const std::filesystem::path& path, Prefer prefer);

/// An error if `path`, with its links followed, is a checkpoint's folder or lies in one.
void require_outside_checkpoints(const std::filesystem::path& path);

/// Makes `checkpoint` the newest of its run. Later ones, which were damaged, are renamed to damaged-step-N so that
/// their steps can be saved again; nothing is deleted.
void rewind_to(const Checkpoint& checkpoint);

}  // namespace kinema::trainers
