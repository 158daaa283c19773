#pragma once

#include "trainers/core/settings.h"

namespace kinema::trainers {

/// A named configuration of a model's authors: some keys of a file in configs/. The library holds a copy of those
/// files.
struct Preset {
  std::string config;             ///< "vqvae/published"
  std::vector<std::string> keys;  ///< or their starts, such as "model."

  Assignments read(const std::string& origin) const;
};

}  // namespace kinema::trainers
