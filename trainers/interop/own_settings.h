// A bare state dict has no place for settings, so Kinema's exports keep theirs in a record that torch.load passes over.
#pragma once

#include "trainers/core/settings.h"

namespace kinema::trainers {

void write_with_settings(const std::filesystem::path& path, const StateDict& weights, const Settings& settings,
                         std::initializer_list<const char*> keys);

/// None, unless `write_with_settings` wrote the file.
Assignments settings_in(const std::filesystem::path& path);

}  // namespace kinema::trainers
