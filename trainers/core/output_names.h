// What the name given as --out stands for. No file gets an extension that belies its format.
#pragma once

#include "trainers/core/recipe.h"

namespace kinema::trainers {

/// Extensions, with their dots.
using FileTypes = std::vector<std::string>;

inline const FileTypes kTorchTypes{".pt", ".pth", ".bin", ".ckpt", ".tar", ".pkl"};

/// For an output that is one file. A name without an extension will do.
void require_file_name(const std::filesystem::path& out, const FileTypes& types);

/// For an output that is one file of those types, or else a folder. A name with another extension is an error.
bool names_a_file(const std::filesystem::path& out, const FileTypes& types);

/// .mp4, or .gif in a build without FFmpeg.
std::string video_type();

/// What `sample` is to write: the one file that the request names, if it is of `types`, or else `stem` in its folder
/// with each of `usual`. A file that may not be written is refused here, before the work.
std::vector<std::filesystem::path> sample_files(const SampleRequest& request, const FileTypes& types,
                                                const std::string& stem, const FileTypes& usual);

}  // namespace kinema::trainers
