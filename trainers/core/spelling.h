// Names and paths as people type them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kinema::trainers {

/// Levenshtein's.
size_t edit_distance(std::string_view a, std::string_view b);

/// The name that is one or two slips away from `typed`, unless `typed` is known itself.
std::optional<std::string> nearest_spelling(std::string_view typed, const std::vector<std::string>& known);

/// With a leading `~` replaced, which a shell leaves alone in files, in quotes and after `=`.
std::string expand_home(const std::string& path);

}  // namespace kinema::trainers
