// The only file that sees the TOML library, which is slow to compile.
#include "trainers/core/toml_file.h"

#include <sstream>
#include <toml.hpp>

#include "data/text.h"

namespace kinema::trainers {
namespace {

using io::Object;

Object to_object(const toml::value& value, const std::string& origin) {
  if (value.is_boolean()) return value.as_boolean();
  if (value.is_integer()) return value.as_integer();
  if (value.is_floating()) return value.as_floating();
  if (value.is_string()) return static_cast<const std::string&>(value.as_string());
  require(value.is_array(), origin, ": expected a boolean, a number, a string or a list of those");
  Object list = Object::list();
  for (const toml::value& element : value.as_array()) list.append(to_object(element, origin));
  return list;
}

size_t line_of(const toml::value& value) {
  return [](const auto& location) -> size_t {
    if constexpr (requires { location.first_line_number(); }) {
      return location.first_line_number();  // toml11 4
    } else {
      return location.line();
    }
  }(value.location());
}

void flatten(const toml::value& table, const std::string& prefix, const std::filesystem::path& path,
             std::vector<std::pair<size_t, Assignment>>& by_line) {
  for (const auto& [name, value] : table.as_table()) {
    if (value.is_table()) {
      flatten(value, concat(prefix, name, "."), path, by_line);
      continue;
    }
    const std::string origin = concat(path, " line ", line_of(value));
    by_line.emplace_back(line_of(value),
                         Assignment{prefix + name, to_object(value, origin), origin, path.parent_path()});
  }
}

/// The text with its line ends, and Python's True and False, as TOML has them. Deep nesting, which would overflow the
/// library's stack, is refused.
std::string prepared(const io::Reader& file) {
  constexpr int kDeepest = 32;
  std::string text = concat(file.bytes(), '\n');
  for (size_t at = 0; (at = text.find('\r', at)) != text.npos; ++at)
    if (text[at + 1] != '\n') text[at] = '\n';
  int brackets = 0, dots = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string_view rest = std::string_view(text).substr(at);
    const char c = rest[0];
    if (c == '#') {
      at += rest.find('\n') - 1;
    } else if (c == '"' || c == '\'') {
      const std::string quotes(rest.starts_with(std::string(3, c)) ? 3 : 1, c);
      size_t end = quotes.size();
      while (end < rest.size() && !rest.substr(end).starts_with(quotes)) end += c == '"' && rest[end] == '\\' ? 2 : 1;
      at += end + quotes.size() - 1;
      while (quotes.size() == 3 && at + 1 < text.size() && text[at + 1] == c) ++at;  // such a string may end in quotes
    } else if (rest.starts_with("True") || rest.starts_with("False")) {
      const size_t before = text.find_last_not_of(" \t", at - 1);
      if (at > 0 && before != text.npos && text[before] == '=') text[at] = c == 'T' ? 't' : 'f';
    }
    brackets += c == '[' || c == '{' ? 1 : c == ']' || c == '}' ? -1 : 0;
    dots = c == ',' || c == '=' || c == '\n' ? 0 : dots + (c == '.' ? 1 : 0);
    file.require(std::max(brackets, dots) <= kDeepest, "nested more than ", kDeepest, " deep");
  }
  return text;
}

}  // namespace

Assignments read_toml(const std::filesystem::path& path) { return parse_toml(io::Reader(path)); }

Assignments parse_toml(std::string_view text, const std::filesystem::path& path) {
  std::istringstream stream{std::string(text)};
  std::vector<std::pair<size_t, Assignment>> by_line;
  try {
    flatten(toml::parse(stream, path.string()), "", path, by_line);
  } catch (const toml::exception& error) {
    fail(path, " is not valid TOML:\n", error.what());
  }
  std::stable_sort(by_line.begin(), by_line.end(), [](const auto& a, const auto& b) { return a.first < b.first; });
  Assignments assignments;
  for (auto& [line, assignment] : by_line) assignments.push_back(std::move(assignment));
  return assignments;
}

Assignments parse_toml(const io::Reader& file) {
  constexpr uint64_t kLargest = 1 << 20;
  file.reject_placeholder();
  file.require(file.bytes().substr(0, 256).find('\0') == std::string_view::npos,
               "it is binary or UTF-16, expected a configuration in TOML, saved as UTF-8");
  file.require(file.size() <= kLargest, "it has ", file.size(), " bytes, and a configuration at most ", kLargest);
  file.require(data::is_utf8(file.bytes()), "it is not UTF-8; save it as that");
  Assignments assignments = parse_toml(prepared(file), file.path());
  for (const Assignment& assignment : assignments) {
    for (const int64_t limit : {INT64_MIN, INT64_MAX})  // toml11 3 puts these in the place of larger numbers
      require(assignment.value != limit || file.bytes().find(concat(limit)) != std::string_view::npos,
              assignment.origin, ": ", assignment.key, " does not fit in 64 bits");
  }
  return assignments;
}

}  // namespace kinema::trainers
