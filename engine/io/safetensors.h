#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "engine/core/state_dict.h"

namespace kinema::io {

struct TensorFile {
  StateDict tensors;  ///< on the CPU, in the order of the file's header
  std::map<std::string, std::string> metadata;
};

struct TensorSurvey : TensorFile {
  std::map<std::string, std::string> unsupported;  ///< by name, each one's type and shape, such as "F8_E4M3[2, 3]"
};

/// Aligned tensors are mapped, not copied. Changing them does not change the file.
TensorFile read_safetensors(const std::filesystem::path& path);
/// The same, but a tensor of a type that Kinema lacks goes into `unsupported` instead of being refused.
TensorSurvey survey_safetensors(const std::filesystem::path& path);

/// Atomic. The tensors may have any strides and device, and the same input gives the same bytes.
void write_safetensors(const std::filesystem::path& path, const StateDict& tensors,
                       const std::map<std::string, std::string>& metadata = {});

}  // namespace kinema::io
