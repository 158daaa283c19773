// What `sample` makes, and the one writer that stores it.
#pragma once

#include "trainers/core/output_names.h"
#include "trainers/core/recipe.h"

namespace kinema::trainers {

/// Each form is made only if it is asked for.
struct Artefacts {
  std::function<Tensor()> sheet;  ///< u8 [H, W, 3], for .png
  std::function<Tensor()> video;  ///< u8 [frames, H, W, 3], for .mp4 and .gif
  double fps = 30;
  /// Their names in TensorBoard, during training. One without a name is not logged.
  std::string sheet_tag, video_tag;
  Tensor array;  ///< for .npy
  /// The writers of other types, by extension.
  std::map<std::string, std::function<void(const std::filesystem::path&)>> others;

  /// Returns the last of `files`, which is the one to open first.
  std::filesystem::path write(const SampleRequest& request, const std::vector<std::filesystem::path>& files) const;
};

/// What `sample` is to write: the one file that the request names, if it is of `types`, or else `stem` in its folder
/// with each of `usual`. A file that may not be written is refused here, before the work.
std::vector<std::filesystem::path> sample_files(const SampleRequest& request, const FileTypes& types,
                                                const std::string& stem, const FileTypes& usual);

}  // namespace kinema::trainers
