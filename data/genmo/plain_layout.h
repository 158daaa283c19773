// One sequence as an .npz file of named arrays, which docs/genmo.md lists.
#pragma once

#include <filesystem>

#include "engine/io/object.h"

namespace kinema::genmo {

/// In clips whose betas are those of the simple body.
inline constexpr const char* kSimpleMark = "simple_body";

/// These leave out the arrays that are no part of the layout. `source` is for messages.
io::Object plain_arrays(const StateDict& given, const std::string& source);
io::Object read_plain_arrays(const std::filesystem::path& file);

/// These add the layout's version.
StateDict with_version(StateDict arrays);
void write_plain_arrays(const std::filesystem::path& file, const StateDict& arrays);

}  // namespace kinema::genmo
