#pragma once

#include "engine/io/file.h"
#include "trainers/core/settings.h"

namespace kinema::trainers {

/// `read_toml`, for text that may be only a part of a file.
Assignments parse_toml(const io::Reader& file);
/// The same for a text of Kinema's own, which needs no checks. `path` is for messages.
Assignments parse_toml(std::string_view text, const std::filesystem::path& path);

}  // namespace kinema::trainers
