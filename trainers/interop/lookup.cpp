#include "trainers/interop/lookup.h"

namespace kinema::trainers {

namespace fs = std::filesystem;
using io::Object;

std::optional<Object> find_path(const Object& tree, std::string_view path) {
  const size_t dot = path.find('.');
  const auto found = tree.is_mapping() ? tree.find(path.substr(0, dot)) : std::nullopt;
  return !found || dot == path.npos ? found : find_path(*found, path.substr(dot + 1));
}

Object with_path(Object tree, std::string_view path, const Object& value) {
  const size_t dot = path.find('.');
  if (dot == path.npos) return tree.set(path, value);
  return tree.set(path.substr(0, dot),
                  with_path(tree.find(path.substr(0, dot)).value_or(Object::dict()), path.substr(dot + 1), value));
}

std::string respelled(std::string name, std::span<const std::pair<std::string_view, std::string_view>> rules) {
  for (const auto& [part, replacement] : rules) {
    if (const size_t at = name.find(part); at != std::string::npos) name.replace(at, part.size(), replacement);
  }
  return name;
}

int64_t count_layers(const StateDict& weights, const std::string& prefix) {
  int64_t count = 0;
  while (!weights.under(concat(prefix, count, '.')).empty()) ++count;
  return count;
}

fs::path find_above(const fs::path& named, const fs::path& referrer) {
  for (fs::path above = fs::absolute(referrer); !fs::exists(named) && above.has_relative_path();) {
    above = above.parent_path();
    if (fs::exists(above / named)) return above / named;
  }
  return named;
}

}  // namespace kinema::trainers
