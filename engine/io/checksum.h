// Each of these tells one content from another, but not from a forgery.
#pragma once

#include <filesystem>

#include "engine/core/state_dict.h"

namespace kinema::io {

/// CRC-32, as eight hexadecimal digits.
std::string checksum(std::string_view bytes);
std::string checksum_of_file(const std::filesystem::path& file);

/// XXH3's 64 bits.
uint64_t hash(std::string_view bytes, uint64_t seed = 0);

/// XXH3's 128 bits, in hexadecimal: enough to name a content among any number of others.
std::string digest(std::string_view bytes);
std::string digest_of_file(const std::filesystem::path& file);
/// Of the names, shapes and elements, whatever their order, strides and device.
std::string digest(const StateDict& tensors);

}  // namespace kinema::io
