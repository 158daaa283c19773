#include "trainers/core/preset.h"

#include <map>

#include "trainers/core/toml_file.h"

namespace kinema::trainers {

Assignments Preset::read(const std::string& origin) const {
  static const std::map<std::string, std::string_view> kFiles{
#include "presets.inc"  // made by the build
  };
  require<Error>(kFiles.contains(config), "a preset names configs/", config, ".toml, which is not built in");
  Assignments settings = only(parse_toml(kFiles.at(config), concat("configs/", config, ".toml")), keys);
  for (Assignment& setting : settings) setting.origin = origin;
  return settings;
}

}  // namespace kinema::trainers
