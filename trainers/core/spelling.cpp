#include "trainers/core/spelling.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

namespace kinema::trainers {

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (char c : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      diagonal = std::exchange(row[j], std::min({row[j] + 1, row[j - 1] + 1, diagonal + (c != b[j - 1] ? 1 : 0)}));
    }
  }
  return row.back();
}

std::optional<std::string> nearest_spelling(std::string_view typed, const std::vector<std::string>& known) {
  const auto distance = [&](const std::string& name) { return edit_distance(typed, name); };
  const auto nearest = std::ranges::min_element(known, {}, distance);
  if (nearest == known.end() || *nearest == typed || distance(*nearest) > 2) return std::nullopt;
  return *nearest;
}

std::string expand_home(const std::string& path) {
  const char* home = std::getenv("HOME");
  return home != nullptr && (path == "~" || path.starts_with("~/")) ? home + path.substr(1) : path;
}

}  // namespace kinema::trainers
