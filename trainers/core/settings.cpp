#include "trainers/core/settings.h"

#include <charconv>
#include <cmath>

#include "data/text.h"
#include "trainers/core/spelling.h"

namespace kinema::trainers {
namespace {

using io::Object;
using Kind = Object::Kind;
namespace fs = std::filesystem;

/// Thrown by the conversions below with what was expected; `apply` adds the key, the value and the place.
struct Expected {
  std::string what;
};

std::string_view trimmed(std::string_view text, std::string_view junk = " \t\r\n\"'") {
  const size_t first = text.find_first_not_of(junk);
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(junk) + 1 - first);
}

template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  std::string digits(trimmed(text));
  std::erase(digits, '_');
  if (digits.starts_with('+') && !digits.starts_with("+-")) digits.erase(0, 1);
  Number number{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return error == std::errc() && end == digits.data() + digits.size() ? std::optional(number) : std::nullopt;
}

double to_real(const Object& value, const char* expected = "a number") {
  std::optional<double> number;
  if (value.kind() == Kind::integer || value.kind() == Kind::real) number = value.as_double();
  if (value.kind() == Kind::string) number = parse_number<double>(value.as_string());
  if (!number || !std::isfinite(*number)) throw Expected{expected};
  return *number;
}

int64_t to_integer(const Object& value) {
  if (value.kind() == Kind::integer) return value.as_int();
  if (value.kind() == Kind::string) {
    if (const auto exact = parse_number<int64_t>(value.as_string())) return *exact;
  }
  const double number = to_real(value, "a whole number");  // such as 1e5
  if (number != std::floor(number) || std::abs(number) > 0x1p53) throw Expected{"a whole number"};
  return static_cast<int64_t>(number);
}

bool to_bool(const Object& value) {
  if (value.kind() == Kind::boolean) return value.as_bool();
  const std::string_view text = value.kind() == Kind::string ? trimmed(value.as_string()) : "";
  if (text == "true" || text == "True" || text == "TRUE") return true;
  if (text == "false" || text == "False" || text == "FALSE") return false;
  throw Expected{"true or false"};
}

/// Each checkpoint holds the settings as TOML, which is UTF-8.
const std::string& storable(const std::string& text) {
  if (!data::is_utf8(text) || text.find('\0') != text.npos) throw Expected{"UTF-8 text"};
  return text;
}

const std::string& to_text(const Object& value) {
  if (value.kind() != Kind::string) throw Expected{"a string"};
  return storable(value.as_string());
}

/// From a list, or from text such as "[2, 2, 2]", "2,2,2" or "[[], [3, 5]]".
std::vector<Object> to_list(const Object& value) {
  if (value.is_sequence()) return value.elements();
  if (value.kind() != Kind::string) throw Expected{"a list"};
  std::string_view rest = trimmed(value.as_string(), " \t");
  if (rest.size() >= 2 && (rest.front() == '[' || rest.front() == '(') && (rest.back() == ']' || rest.back() == ')')) {
    rest = trimmed(rest.substr(1, rest.size() - 2), " \t");
  }
  std::vector<Object> elements;
  while (!rest.empty()) {
    // Between quotes, commas, brackets and spaces are text.
    rest = trimmed(rest, " \t");
    const size_t closing = rest.find_first_of("\"'") == 0 ? rest.find(rest[0], 1) : rest.npos;
    size_t comma = closing != rest.npos ? closing : 0;
    for (int depth = 0; comma < rest.size() && (rest[comma] != ',' || depth > 0); ++comma)
      depth += (rest[comma] == '[' ? 1 : 0) - (rest[comma] == ']' ? 1 : 0);
    elements.emplace_back(closing != rest.npos ? rest.substr(1, closing - 1) : trimmed(rest.substr(0, comma)));
    rest.remove_prefix(std::min(comma + 1, rest.size()));
  }
  return elements;
}

fs::path to_path(const Assignment& assignment) {
  const std::string& text = to_text(assignment.value);
  if (text.empty()) return {};
  fs::path path = expand_home(text);
  std::error_code ignored;
  if (!fs::exists(path, ignored) && fs::exists(assignment.folder / path, ignored)) path = assignment.folder / path;
  return storable(fs::absolute(path).lexically_normal());
}

template <class Range>
Object list_of(const Range& values) {
  return Object::list({values.begin(), values.end()});
}

std::string_view table_of(std::string_view key) { return key.substr(0, key.find('.')); }
std::string_view leaf_of(std::string_view key) { return key.substr(key.find('.') + 1); }

}  // namespace

Assignment parse_override(std::string_view text, std::string origin) {
  const size_t equals = text.find('=');
  require(equals != std::string_view::npos, "expected table.key=value, got '", text, "'");
  std::string_view value = trimmed(text.substr(equals + 1), " \t\r\n");
  if (value.size() >= 2 && value.front() == value.back() && (value[0] == '"' || value[0] == '\''))
    value = value.substr(1, value.size() - 2);
  return {std::string(trimmed(text.substr(0, equals))), value, std::move(origin)};
}

const Assignment* find_assignment(const Assignments& assignments, std::string_view key) {
  const auto found =
      std::find_if(assignments.rbegin(), assignments.rend(), [&](const Assignment& a) { return a.key == key; });
  return found != assignments.rend() ? &*found : nullptr;
}

Assignments only(Assignments assignments, const std::vector<std::string>& starts) {
  std::erase_if(assignments, [&](const Assignment& a) {
    return std::ranges::none_of(starts, [&](const std::string& start) { return a.key.starts_with(start); });
  });
  return assignments;
}

void append(Assignments& assignments, const Assignments& later) {
  assignments.insert(assignments.end(), later.begin(), later.end());
}

void Settings::Key::check(double value) const {
  if (value < low_ || (excludes_low_ && value == low_))
    throw Expected{concat(excludes_low_ ? "above " : "at least ", low_)};
  if (value >= high_) throw Expected{concat("below ", high_)};
}

Dims Settings::Key::checked_dims(const Object& list) const {
  Dims dims;
  for (const Object& element : to_list(list)) {
    if (dims.size() == Dims::kMax) throw Expected{"a shorter list"};
    dims.push_back(to_integer(element));
    check(static_cast<double>(dims[-1]));
  }
  return dims;
}

Settings::Key& Settings::declare(const std::string& name, std::string help, std::function<Object()> get) {
  require<Error>(!has(name), "the key ", name, " is declared twice");
  Key& key = keys_.emplace_back();
  key.name_ = name;
  key.help_ = std::move(help);
  key.get_ = std::move(get);
  return key;
}

Settings::Key& Settings::add(const std::string& name, bool& variable, std::string help) {
  Key& key = declare(name, std::move(help), [&] { return Object(variable); });
  key.set_ = [&](const Assignment& a) { variable = to_bool(a.value); };
  return key;
}

Settings::Key& Settings::add(const std::string& name, std::optional<bool>& variable, std::string help) {
  Key& key = declare(name, std::move(help), [&] { return variable ? Object(*variable) : Object("auto"); });
  key.set_ = [&](const Assignment& a) {
    variable = a.value == Object("auto") ? std::nullopt : std::optional(to_bool(a.value));
  };
  return key;
}

Settings::Key& Settings::add(const std::string& name, int64_t& variable, std::string help) {
  Key& key = declare(name, std::move(help), [&] { return Object(variable); });
  key.set_ = [&](const Assignment& a) { key.check(static_cast<double>(variable = to_integer(a.value))); };
  return key;
}

Settings::Key& Settings::add(const std::string& name, double& variable, std::string help) {
  Key& key = declare(name, std::move(help), [&] { return Object(variable); });
  key.set_ = [&](const Assignment& a) { key.check(variable = to_real(a.value)); };
  return key;
}

Settings::Key& Settings::add(const std::string& name, std::string& variable, std::string help) {
  Key& key = declare(name, std::move(help), [&] { return Object(variable); });
  key.set_ = [&](const Assignment& a) { variable = to_text(a.value); };
  return key;
}

Settings::Key& Settings::add(const std::string& name, fs::path& variable, std::string help) {
  Key& key = declare(name, std::move(help), [&] { return Object(variable.string()); });
  key.set_ = [&](const Assignment& a) { variable = to_path(a); };
  return key;
}

Settings::Key& Settings::add(const std::string& name, Dims& variable, std::string help) {
  Key& key = declare(name, std::move(help), [&] { return list_of(variable); });
  key.set_ = [&](const Assignment& a) { variable = key.checked_dims(a.value); };
  return key;
}

Settings::Key& Settings::add(const std::string& name, std::vector<Dims>& variable, std::string help) {
  Key& key = declare(name, std::move(help), [&] {
    Object lists = Object::list();
    for (const Dims& list : variable) lists.append(list_of(list));
    return lists;
  });
  key.set_ = [&](const Assignment& a) {
    variable.clear();
    for (const Object& list : to_list(a.value)) variable.push_back(key.checked_dims(list));
  };
  return key;
}

Settings::Key& Settings::add(const std::string& name, std::vector<double>& variable, std::string help) {
  Key& key = declare(name, std::move(help), [&] { return list_of(variable); });
  key.set_ = [&](const Assignment& a) {
    variable.clear();
    for (const Object& element : to_list(a.value)) key.check(variable.emplace_back(to_real(element)));
  };
  return key;
}

Settings::Key& Settings::add(const std::string& name, std::vector<std::string>& variable, std::string help) {
  Key& key = declare(name, std::move(help), [&] { return list_of(variable); });
  key.set_ = [&](const Assignment& a) {
    variable.clear();
    for (const Object& element : to_list(a.value)) variable.push_back(to_text(element));
  };
  return key;
}

Settings::Key& Settings::add_indexed(const std::string& name, std::function<size_t()> get,
                                     std::function<void(size_t)> set, std::vector<std::string> choices,
                                     const std::string& help) {
  std::string listed;
  for (const std::string& choice : choices)
    listed += (listed.empty() ? "" : &choice == &choices.back() ? " or " : ", ") + choice;
  Key& key = declare(name, concat(listed, ": ", help), [=] { return Object(choices[get()]); });
  key.set_ = [=](const Assignment& a) {
    const auto found = std::find_if(choices.begin(), choices.end(),
                                    [&](const std::string& choice) { return a.value == Object(choice); });
    if (found == choices.end()) throw Expected{listed};
    set(found - choices.begin());
  };
  return key;
}

const Settings::Key* Settings::find(std::string_view name) const {
  const auto found = std::find_if(keys_.begin(), keys_.end(), [&](const Key& key) { return key.name_ == name; });
  return found != keys_.end() ? &*found : nullptr;
}

std::string Settings::unknown_key_message(const Assignment& assignment) const {
  const auto distance = [&](const Key& key) {  // the right name in the wrong table is a near miss too
    return std::min(edit_distance(assignment.key, key.name_),
                    2 + edit_distance(leaf_of(assignment.key), leaf_of(key.name_)));
  };
  const Key& nearest = *std::min_element(keys_.begin(), keys_.end(),
                                         [&](const Key& a, const Key& b) { return distance(a) < distance(b); });
  const std::string problem = concat("unknown key ", assignment.key, " (", assignment.origin, "). ");
  if (distance(nearest) <= 4) return concat(problem, "Did you mean ", nearest.name_, "?");
  return problem + "`describe --keys` lists the keys";
}

void Settings::apply(const Assignments& assignments) {
  for (const Assignment& assignment : assignments) {
    auto* key = const_cast<Key*>(find(assignment.key));
    if (key == nullptr) fail(unknown_key_message(assignment));
    try {
      if (key->length_ > 0 && std::ssize(to_list(assignment.value)) != key->length_)
        throw Expected{concat("a list of ", key->length_)};
      key->set_(assignment);
    } catch (const Expected& expected) {
      fail(assignment.key, " must be ", expected.what, ", got ", trainers::to_toml(assignment.value), " (",
           assignment.origin, ")");
    }
    key->origin_ = assignment.origin;
    key->source_ = assignment.source;
  }
}

Object Settings::value(std::string_view name) const {
  require<Error>(has(name), "there is no key ", name);
  return find(name)->get_();
}

const std::string& Settings::origin(std::string_view name) const {
  require<Error>(has(name), "there is no key ", name);
  return find(name)->origin_;
}

Assignments Settings::values() const {
  Assignments all;
  for (const Key& key : keys_) all.push_back({key.name_, key.get_(), key.origin_, {}, key.source_});
  return all;
}

std::string Settings::to_toml() const {
  std::vector<std::string_view> tables;
  for (const Key& key : keys_) {
    if (std::find(tables.begin(), tables.end(), table_of(key.name_)) == tables.end())
      tables.push_back(table_of(key.name_));
  }
  std::string text;
  for (std::string_view table : tables) {
    text += concat(text.empty() ? "[" : "\n[", table, "]\n");
    for (const Key& key : keys_) {
      if (table_of(key.name_) != table) continue;
      std::string line = concat(leaf_of(key.name_), " = ", trainers::to_toml(key.get_()));
      line.resize(std::max<size_t>(line.size(), 32), ' ');
      text += concat(line, "  # ", key.help_, "\n");
    }
  }
  return text;
}

std::string to_toml(const Object& value) {
  if (value.kind() == Kind::boolean) return value.as_bool() ? "true" : "false";
  if (value.kind() == Kind::real) {
    const std::string text = kinema::to_string(value.as_double());
    return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
  }
  if (value.is_sequence()) {
    std::string text;
    for (const Object& element : value.elements()) text += (text.empty() ? "" : ", ") + to_toml(element);
    return "[" + text + "]";
  }
  if (value.kind() != Kind::string) return to_string(value);
  std::string text = "\"";
  const bool is_utf8 = data::is_utf8(value.as_string());  // if not, it is shown as Latin-1
  for (char c : value.as_string()) {
    const auto code = static_cast<unsigned char>(c);
    if (code < 0x20 || code == 0x7f || (code > 0x7f && !is_utf8)) {
      text += concat("\\u00", "0123456789abcdef"[code >> 4], "0123456789abcdef"[code & 15]);
    } else {
      text += concat(c == '"' || c == '\\' ? "\\" : "", c);
    }
  }
  return text + '"';
}

}  // namespace kinema::trainers
