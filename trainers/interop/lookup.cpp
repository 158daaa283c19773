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

fs::path find_above(const fs::path& named, const fs::path& referrer) {
  for (fs::path above = fs::absolute(referrer); !fs::exists(named) && above.has_relative_path();) {
    above = above.parent_path();
    if (fs::exists(above / named)) return above / named;
  }
  return named;
}

}  // namespace kinema::trainers
