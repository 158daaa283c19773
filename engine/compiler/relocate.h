// Moving a temporary into another buffer, so that it need not be copied there.
#pragma once

#include "engine/compiler/program.h"

namespace kinema::compiler {

/// Moves the whole buffer of `view` to `start`.
void relocate(Program& program, const View& view, Address start);

/// Whether `view` is a whole temporary whose rows of `width` could lie farther apart, for all but the calls at
/// `ignored`.
bool can_repitch(const Program& program, const View& view, int64_t width, std::span<const int> ignored);
/// Moves those rows to `start`, `pitch` elements apart.
void relocate_rows(Program& program, const View& view, int64_t width, int64_t pitch, Address start);

}  // namespace kinema::compiler
