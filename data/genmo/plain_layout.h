// One sequence as an .npz file of named arrays, which docs/genmo.md lists.
#pragma once

#include <filesystem>

#include "engine/io/object.h"

namespace kinema::genmo {

/// In clips whose betas are those of the simple body.
inline constexpr const char* kSimpleMark = "simple_body";

/// Leaves out the arrays that are no part of the layout.
io::Object read_plain_arrays(const std::filesystem::path& file);
/// Adds the layout's version.
void write_plain_arrays(const std::filesystem::path& file, StateDict arrays);

}  // namespace kinema::genmo
