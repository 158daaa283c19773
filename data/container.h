#pragma once

#include "engine/io/file.h"

namespace kinema::data {

/// Refuses an MP4, MOV, AVI, Matroska or WebM file that is shorter than it says. FFmpeg would give the frames that are
/// left, without an error. Other containers, and files that were written to a pipe, do not state a length.
void require_whole_container(const io::Reader& file);

}  // namespace kinema::data
