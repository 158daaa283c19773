// CRC-32s, as eight hexadecimal digits. They tell one content from another, but not from a forgery.
#pragma once

#include <filesystem>

#include "engine/core/state_dict.h"

namespace kinema::io {

std::string checksum(std::string_view bytes);
std::string checksum_of_file(const std::filesystem::path& file);
/// Of the names, shapes and elements, whatever their order, strides and device.
std::string checksum(const StateDict& tensors);

}  // namespace kinema::io
