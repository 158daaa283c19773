#include "trainers/core/output_names.h"

#include <algorithm>

#include "data/media.h"
#include "data/video.h"
#include "engine/io/file.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;

/// Unlike "temperature-0.9".
bool has_type(const fs::path& name) {
  const std::string type = data::extension_of(name);
  return std::ranges::any_of(type, [](unsigned char c) { return std::isalpha(c) != 0; }) &&
         std::all_of(type.begin() + 1, type.end(), [](unsigned char c) { return std::isalnum(c) != 0; });
}

bool is_of(const fs::path& name, const FileTypes& types) {
  return std::ranges::count(types, data::extension_of(name)) > 0;
}

std::string ending_in(const FileTypes& types) {
  std::string text = "a name that ends in ";
  for (const std::string& type : types)
    text += concat(&type == &types.front() ? "" : &type == &types.back() ? " or " : ", ", type);
  return text;
}

}  // namespace

void require_file_name(const fs::path& out, const FileTypes& types) {
  require(out.has_filename() && !fs::is_directory(out), "--out must name a file, and ", out, " is a folder");
  require(is_of(out, types) || !has_type(out), "cannot write ", out, ": expected ", ending_in(types));
}

bool names_a_file(const fs::path& out, const FileTypes& types) {
  if (fs::is_directory(out)) return false;
  require(is_of(out, types) || (!has_type(out) && !fs::exists(out)), "cannot write ", out, ": expected a folder, or ",
          ending_in(types), ". A new folder whose name has a dot needs a / at its end");
  return is_of(out, types);
}

std::string video_type() { return data::has_ffmpeg() ? ".mp4" : ".gif"; }

}  // namespace kinema::trainers
