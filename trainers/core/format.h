#pragma once

#include "engine/nn/scope.h"
#include "trainers/core/checkpoint.h"

namespace kinema::trainers {

/// The files of a model's authors. Each part may be left out. trainers/interop has what PyTorch, Lightning and
/// Accelerate put in them.
struct Format {
  /// Without it, only our own checkpoints are read.
  std::function<Checkpoint(const std::filesystem::path& file)> read;
  /// The recipe has been built from `checkpoint`. Without it, `export` writes the model's state dict.
  std::function<void(const Checkpoint& checkpoint, const std::filesystem::path& out)> write;

  /// The file to read in the folder of their checkpoint or their run, or else empty.
  std::function<std::filesystem::path(const std::filesystem::path& folder)> file_in;
  /// Their checkpoint is a folder, whose .safetensors file has its settings beside it.
  bool is_folder = false;
  /// Writes what their code needs beside a .safetensors export.
  std::function<void(const std::filesystem::path& file)> write_beside;
  /// What their checkpoints hold, for `describe --tsv`, if that is more than the model.
  std::function<std::vector<nn::Weight>()> weights;
};

}  // namespace kinema::trainers
