#include "trainers/core/config_file.h"

#include "data/video.h"

namespace kinema::trainers {

namespace fs = std::filesystem;

fs::path find_config(const fs::path& named, const std::string& recipe) {
  std::error_code absent;
  const bool is_name = !named.has_parent_path() && !named.has_extension();
  if (fs::exists(named, absent) && !(is_name && fs::is_directory(named, absent))) return named;
  const fs::path shared = fs::read_symlink("/proc/self/exe", absent).parent_path().parent_path() / "share/kinema";
  const fs::path installed = shared / (is_name ? fs::path("configs") / recipe / concat(named, ".toml") : named);
  return fs::is_regular_file(installed, absent) ? installed : named;
}

Assignments read_config(const fs::path& file, const Program& program) {
  const std::string type = data::extension_of(file);
  const bool is_yaml = type == ".yml" || type == ".yaml";
  return is_yaml && program.read_authors_config ? program.read_authors_config(file) : read_toml(file);
}

}  // namespace kinema::trainers
