#include "trainers/interop/key_table.h"

#include "trainers/interop/lookup.h"

namespace kinema::trainers {

using io::Object;

KeyTable KeyTable::in(const std::string& table) const {
  KeyTable moved = *this;
  for (Row& row : moved.rows) row.ours = concat(table, '.', row.ours);
  return moved;
}

std::string KeyTable::ours(std::string_view theirs) const {
  for (const Row& row : rows) {
    const bool is_start = row.theirs.ends_with('.') || row.theirs.ends_with('=');
    if (is_start ? theirs.starts_with(row.theirs) : theirs == row.theirs)
      return concat(row.ours, theirs.substr(row.theirs.size()));
  }
  return "";
}

std::vector<std::string> KeyTable::their_names() const {
  std::vector<std::string> names;
  names.reserve(rows.size());
  for (const Row& row : rows) names.push_back(row.theirs);
  return names;
}

Assignments KeyTable::renamed(Assignments theirs, const std::string& prefix) const {
  for (Assignment& a : theirs) {
    const std::string key = a.key.starts_with(prefix) ? ours(std::string_view(a.key).substr(prefix.size())) : "";
    if (!key.empty()) a.key = prefix + key;
  }
  return theirs;
}

Assignments KeyTable::read(const Object& tree, const std::string& origin) const {
  Assignments settings;
  for (const Row& row : rows) {
    const std::optional<Object> value = find_path(tree, row.theirs);
    require(value.has_value(), tree.where(), " lacks ", row.theirs);
    settings.push_back({row.ours, *value, origin});
  }
  return settings;
}

Assignments KeyTable::read_present(const Object& tree, const std::string& origin) const {
  Assignments settings;
  for (const Row& row : rows) {
    if (const auto value = find_path(tree, row.theirs); value && !value->is_none())
      settings.push_back({row.ours, *value, concat(origin, ": ", row.theirs)});
  }
  return settings;
}

Object KeyTable::write(const Settings& settings, Object tree) const {
  for (const Row& row : rows) {
    const Object value = settings.value(row.ours);
    tree = with_path(tree, row.theirs, value.is_sequence() ? Object::tuple(value.elements()) : value);
  }
  return tree;
}

Object dict_of(const Assignments& settings) {
  Object dict = Object::dict();
  for (const Assignment& setting : settings) dict.set(setting.key, setting.value);
  return dict;
}

Assignments settings_in(const Object& dict, const std::string& origin) {
  Assignments settings;
  for (const auto& [key, value] : dict.items()) settings.push_back({key.as_string(), value, origin});
  return settings;
}

}  // namespace kinema::trainers
