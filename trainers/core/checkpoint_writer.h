#pragma once

#include <future>

#include "trainers/core/checkpoint.h"

namespace kinema::trainers {

/// Writes a run's checkpoints on a thread of its own. Each is written under another name, synced and renamed, so it is
/// there whole or not at all; only then are old ones removed.
class CheckpointWriter {
 public:
  CheckpointWriter(std::filesystem::path folder, Retention retention)
      : folder_(std::move(folder)), retention_(retention) {}

  /// Returns once the tensors have been copied to the host, after waiting for the previous write. Saving a step again
  /// needs no parts: it only records the outcome of its validation.
  void save(Checkpoint checkpoint, std::string config_toml);

  /// The folder of a write that has ended since the last call, if any. Throws what the write threw.
  std::optional<std::filesystem::path> poll();
  std::optional<std::filesystem::path> wait();

 private:
  std::filesystem::path folder_;
  Retention retention_;
  std::map<std::string, StateDict> snapshot_;  ///< kept, so that each save reuses the memory
  std::future<std::filesystem::path> writing_;
};

}  // namespace kinema::trainers
