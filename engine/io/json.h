#pragma once

#include <filesystem>

#include "engine/io/object.h"

namespace kinema::io {

class Reader;

/// Objects keep the order of their keys. A key that is given twice is an error.
Object read_json(const std::filesystem::path& path);
/// The same for a part of a file.
Object parse_json(const Reader& text);

}  // namespace kinema::io
