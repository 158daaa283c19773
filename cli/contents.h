// Any file or folder of tensors, as one flat list.
#pragma once

#include <filesystem>
#include <map>

#include "engine/core/state_dict.h"

namespace kinema::cli {

struct Contents {
  std::string format;
  /// In the file's order. A nested one is named by its keys, joined by dots; one that has no name is "tensor".
  StateDict tensors;
  /// What is not a tensor, by name, as text.
  std::vector<std::pair<std::string, std::string>> others;
  std::map<std::string, std::string> metadata;     ///< of a safetensors file
  std::map<std::string, std::string> unsupported;  ///< the type and shape of each tensor of a type that Kinema lacks
};

enum class Unsupported { refuse, list };

/// Tells the format from the bytes, not from the name. Given a `prefix`, it keeps the entries whose names start with
/// that, without it.
Contents read_contents(const std::filesystem::path& path, const std::string& prefix,
                       Unsupported unsupported = Unsupported::refuse);

}  // namespace kinema::cli
