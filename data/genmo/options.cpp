#include "data/genmo/options.h"

#include <algorithm>
#include <utility>

namespace kinema::genmo {

void Needs::add(const std::filesystem::path& file, const std::string& origin, const std::string& url) {
  if (std::filesystem::exists(file) || std::ranges::any_of(missing_, [&](const File& f) { return f.path == file; }))
    return;
  const auto last = std::find_if(missing_.rbegin(), missing_.rend(), [&](const File& f) { return f.origin == origin; });
  missing_.insert(last != missing_.rend() ? last.base() : missing_.end(), {file, origin, url});
}

void Needs::require_all() const {
  std::string list, origin;
  for (const File& file : missing_) {
    if (std::exchange(origin, file.origin) != file.origin) list += concat("  ", origin, ":\n");
    list += concat("    ", file.path, '\n');
  }
  require(list.empty(), "these files are missing.\n", list,
          "--data and body.path say where to look, and data.train_sets and data.test_sets which sets to use. "
          "configs/genmo/small.toml needs only BVH files");
}

}  // namespace kinema::genmo
