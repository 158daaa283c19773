// What the name given as --out stands for. No file gets an extension that belies its format.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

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

}  // namespace kinema::trainers
