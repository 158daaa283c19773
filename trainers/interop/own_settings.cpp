#include "trainers/interop/own_settings.h"

#include <sstream>

#include "engine/io/torch_file.h"

namespace kinema::trainers {

void write_with_settings(const std::filesystem::path& path, const StateDict& weights, const Settings& settings,
                         std::initializer_list<const char*> keys) {
  std::string lines;
  for (const char* key : keys) lines += concat(key, '=', to_toml(settings.value(key)), '\n');
  io::write_torch(path, weights, lines);
}

Assignments settings_in(const std::filesystem::path& path) {
  std::istringstream lines(io::read_torch_remark(path));
  Assignments settings;
  for (std::string line; std::getline(lines, line);) settings.push_back(parse_override(line, path));
  return settings;
}

}  // namespace kinema::trainers
