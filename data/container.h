// What FFmpeg's libraries do not tell of a file: whether it is all there, and whether a picture moves.
#pragma once

#include "engine/io/file.h"

namespace kinema::data {

enum class Picture { none, bmp, jpeg, png, webp, animated_png, animated_webp };

/// By the first bytes, since collections hold many pictures under the wrong extension.
Picture picture_in(const io::Reader& file);
/// A JPEG file that ends after its first few pixels.
std::string jpeg_without_pixels(const io::Reader& file);

/// Refuses an MP4, MOV, AVI, Matroska, WebM, WebP or JPEG file that is cut short. FFmpeg would give the frames or rows
/// that are left, without an error. Other containers, and files that were written to a pipe, do not state a length.
void require_whole_container(const io::Reader& file);

}  // namespace kinema::data
