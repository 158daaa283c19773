// The fixed networks of the loss and the metrics, from the files that their authors publish.
#pragma once

#include "models/metrics/i3d.h"
#include "models/metrics/lpips.h"
#include "trainers/core/recipe.h"

namespace kinema::trainers {

/// Each is read when it is asked for. The files that are missing are named together, with where to get them.
class PretrainedFiles {
 public:
  /// Declares the table `pretrained`. The recipe is tied to the LPIPS networks that it is given.
  explicit PretrainedFiles(Recipe& recipe);

  Lpips lpips(Lpips::Trunk trunk, Device device) const;
  I3d i3d(Device device) const;

  Prerequisite lpips_files(Lpips::Trunk trunk) const;
  Prerequisite i3d_file() const;

 private:
  struct File {
    const char *key, *name, *url;
    std::filesystem::path given;
  };

  std::filesystem::path locate(const File& file) const;
  Prerequisite::File download(const File& file) const;

  Recipe& recipe_;
  std::filesystem::path folder_;
  File vgg_, vgg_heads_, alexnet_, alexnet_heads_, i3d_;
};

}  // namespace kinema::trainers
