#pragma once

#include <cstdlib>
#include <filesystem>
#include <utility>

namespace kinema::kernels {

/// `kinema` in $XDG_CACHE_HOME or ~/.cache. Empty if the user has neither.
inline std::filesystem::path cache_folder() {
  for (const auto& [variable, below] : {std::pair("XDG_CACHE_HOME", "kinema"), {"HOME", ".cache/kinema"}}) {
    const char* folder = std::getenv(variable);
    if (folder != nullptr && *folder != '\0') return std::filesystem::path(folder) / below;
  }
  return {};
}

}  // namespace kinema::kernels
