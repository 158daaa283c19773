// The folders that Accelerate's `save_state` writes, whose names are a prefix and the step.
#pragma once

#include "trainers/interop/torch_optim.h"

namespace kinema::trainers {

/// -1 if the folder is not named so.
int64_t step_in_name(const std::filesystem::path& folder, std::string_view prefix);
/// The weights in the latest of those in `run` that has any, or else empty.
std::filesystem::path newest_weights_in(const std::filesystem::path& run, std::string_view prefix);

/// One network's files in such a folder. `index` is its place among those that were given to `prepare`.
struct AccelerateFiles {
  explicit AccelerateFiles(const std::filesystem::path& folder, int index = 0);

  /// The scheduler is a LambdaLR.
  void write(const StateDict& weights, const io::Object& adam, io::Object schedule) const;

  std::filesystem::path model, optimizer, scheduler;
};

}  // namespace kinema::trainers
