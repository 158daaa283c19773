#pragma once

#include "engine/io/file.h"
#include "trainers/core/settings.h"

namespace kinema::trainers {

/// `read_toml`, for text that may be only a part of a file.
Assignments parse_toml(const io::Reader& file);

}  // namespace kinema::trainers
