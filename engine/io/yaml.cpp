#include "engine/io/yaml.h"

#include <yaml.h>

#include <algorithm>
#include <charconv>
#include <limits>
#include <map>

#include "engine/core/scoped.h"
#include "engine/io/file.h"

namespace kinema::io {
namespace {

constexpr int kMaxDepth = 100;
constexpr int64_t kMostRepeats = 1'000'000;  // values: aliases and references can stand for far more than a file holds
constexpr std::string_view kOwnTag = "tag:yaml.org,2002:";

bool among(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), text) != words.end();
}

/// What a string counts for, in values.
int64_t weight_of(std::string_view text) { return std::ssize(text) / 100; }

std::string text_of(const yaml_char_t* text) { return text == nullptr ? "" : reinterpret_cast<const char*>(text); }

template <class T, class... Base>
std::optional<T> parse_whole(std::string_view text, Base... base) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  if (error != std::errc() || end != text.data() + text.size()) return {};
  return value;
}

std::optional<Object> parse_number(std::string text) {
  if (among(text, {".nan", ".NaN", ".NAN"})) return std::numeric_limits<double>::quiet_NaN();
  const int sign = text.starts_with('-') ? -1 : 1;
  if (text.starts_with('-') || text.starts_with('+')) text.erase(0, 1);
  if (among(text, {".inf", ".Inf", ".INF"})) return sign * std::numeric_limits<double>::infinity();
  if (text.find_first_of("0123456789.") != 0) return {};
  std::erase(text, '_');

  const bool octal = text.starts_with('0') && text.find_first_not_of("01234567") == std::string::npos;
  const int base = text.starts_with("0x") ? 16 : text.starts_with("0b") ? 2 : octal ? 8 : 10;
  if (const auto whole = parse_whole<int64_t>(text.substr(base == 16 || base == 2 ? 2 : 0), base); whole >= 0)
    return sign * *whole;
  if (const auto real = parse_whole<double>(text)) return sign * *real;
  return {};
}

/// The meaning of a scalar without quotes.
Object parse_plain(const std::string& text) {
  if (among(text, {"", "~", "null", "Null", "NULL"})) return {};
  if (among(text, {"true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON"})) return true;
  if (among(text, {"false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF"})) return false;
  return parse_number(text).value_or(text);
}

/// "python/object/apply:pathlib.PosixPath" names "pathlib.PosixPath".
Object tagged(const std::string& tag, const Object& value) {
  const std::string name = tag.starts_with("python/") ? tag.substr(tag.find(':') + 1) : tag;
  if (value.is_mapping()) return Object::instance(name, {}, value);
  return Object::instance(name, value.is_sequence() ? value.elements() : std::vector{value}, {});
}

class Parser {
 public:
  explicit Parser(const std::filesystem::path& path) : file_(path) {
    file_.reject_placeholder();
    require<Error>(yaml_parser_initialize(&parser_) != 0, "libyaml could not start");
    yaml_parser_set_input_string(&parser_, reinterpret_cast<const unsigned char*>(file_.bytes().data()), file_.size());
  }
  Parser(const Parser&) = delete;
  Parser& operator=(const Parser&) = delete;
  ~Parser() {
    yaml_event_delete(&event_);
    yaml_parser_delete(&parser_);
  }

  Object document() {
    advance();
    if (advance() == YAML_STREAM_END_EVENT) return {};
    advance();
    Object root = value(0);
    advance();
    if (advance() != YAML_STREAM_END_EVENT) refuse("a second document starts here, expected one; remove the `---`");
    return root;
  }

  std::map<std::string, int64_t> key_lines;

 private:
  struct Anchored {
    Object value;
    int64_t values;
    int height;
  };

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... message) const {
    fail(file_.path(), " line ", event_.start_mark.line + 1, ": ", message...);
  }

  yaml_event_type_t advance() {
    yaml_event_delete(&event_);
    if (yaml_parser_parse(&parser_, &event_) != 0) return event_.type;
    if (parser_.error == YAML_READER_ERROR) file_.fail(parser_.problem, "; save the file as UTF-8");
    event_.start_mark = parser_.problem_mark;
    refuse("not valid YAML: ", parser_.problem == nullptr ? "out of memory" : parser_.problem,
           parser_.context == nullptr ? "" : concat(" ", parser_.context));
  }

  /// The value that starts at the current event.
  Object value(int depth) {
    if (depth > kMaxDepth) refuse("nested more than ", kMaxDepth, " deep");
    if (event_.type == YAML_ALIAS_EVENT) return alias(depth);

    const auto names = [](const auto& node) { return std::pair(text_of(node.anchor), text_of(node.tag)); };
    const bool is_scalar = event_.type == YAML_SCALAR_EVENT, is_sequence = event_.type == YAML_SEQUENCE_START_EVENT;
    auto [anchor, tag] = is_scalar     ? names(event_.data.scalar)
                         : is_sequence ? names(event_.data.sequence_start)
                                       : names(event_.data.mapping_start);
    if (tag.starts_with(kOwnTag)) tag.erase(0, kOwnTag.size());

    const int64_t before = values_++;
    const int deepest_before = std::exchange(deepest_, depth);
    Object result = is_scalar ? scalar(tag) : is_sequence ? sequence(tag, depth) : mapping(tag, depth);
    if (!anchor.empty()) anchors_[anchor] = {result, values_ - before, deepest_ - depth};
    deepest_ = std::max(deepest_, deepest_before);
    return result;
  }

  Object alias(int depth) {
    const std::string name = text_of(event_.data.alias.anchor);
    const auto found = anchors_.find(name);
    if (found == anchors_.end()) refuse("*", name, " needs a complete &", name, " before it");
    values_ += found->second.values;
    repeats_ += found->second.values;
    deepest_ = std::max(deepest_, depth + found->second.height);
    if (repeats_ > kMostRepeats) refuse("the aliases stand for over ", kMostRepeats, " values");
    if (deepest_ > kMaxDepth) refuse("nested more than ", kMaxDepth, " deep");
    return found->second.value;
  }

  Object scalar(const std::string& tag) {
    using Kind = Object::Kind;
    const std::string text(reinterpret_cast<const char*>(event_.data.scalar.value), event_.data.scalar.length);
    values_ += weight_of(text);
    if (tag.empty() && event_.data.scalar.style == YAML_PLAIN_SCALAR_STYLE) return parse_plain(text);
    if (among(tag, {"", "!", "str"})) return text;
    if (!among(tag, {"null", "bool", "int", "float"})) return tagged(tag, text);

    Object plain = parse_plain(text);
    if (tag == "float" && plain.kind() == Kind::integer) return plain.as_double();
    const Kind wanted = tag == "null"   ? Kind::none
                        : tag == "bool" ? Kind::boolean
                        : tag == "int"  ? Kind::integer
                                        : Kind::real;
    if (plain.kind() != wanted) refuse("'", text, "' is not a !!", tag);
    return plain;
  }

  Object sequence(const std::string& tag, int depth) {
    std::vector<Object> elements;
    while (advance() != YAML_SEQUENCE_END_EVENT) elements.push_back(value(depth + 1));
    if (tag == "python/tuple") return Object::tuple(std::move(elements));
    Object list = Object::list(std::move(elements));
    return among(tag, {"", "!", "seq"}) ? list : tagged(tag, list);
  }

  Object mapping(const std::string& tag, int depth) {
    Object dict = Object::dict();
    std::vector<Object> merged;
    while (advance() != YAML_MAPPING_END_EVENT) {
      const Object key = value(depth + 1);
      if (dict.contains(key)) refuse("the key ", key, " is given twice; remove one");
      const bool is_named = key.kind() == Object::Kind::string && place_.size() + key.as_string().size() < 1000;
      const Scoped<std::string> place(place_,
                                      concat(place_, place_.empty() ? "" : ".", is_named ? key.as_string() : "?"));
      key_lines.emplace(place_, event_.start_mark.line + 1);
      advance();
      const Object item = value(depth + 1);
      if (key != "<<") {
        dict.set(key, item);
        continue;
      }
      for (const Object& source : item.is_sequence() ? item.elements() : std::vector{item}) {
        if (!source.is_mapping()) refuse("<< takes a mapping or a list of them, found ", source);
        merged.push_back(source);
      }
    }
    for (const Object& source : merged) {
      for (const auto& [key, item] : source.items()) {
        if (!dict.contains(key)) dict.set(key, item);
      }
    }
    return among(tag, {"", "!", "map"}) ? dict : tagged(tag, dict);
  }

  Reader file_;
  yaml_parser_t parser_{};
  yaml_event_t event_{};
  std::map<std::string, Anchored> anchors_;
  std::string place_;  ///< the keys that lead here
  int64_t values_ = 0, repeats_ = 0;
  int deepest_ = 0;  ///< within the value being read
};

class Resolver {
 public:
  explicit Resolver(const Object& root) : root_(root) {}

  Object resolve(const Object& value, int depth) {
    if (following_ > 0) spend(1, value);
    if (value.kind() == Object::Kind::dict) {
      Object::Items items = value.items();
      for (auto& item : items) item.second = resolve(item.second, depth + 1);
      return Object::dict(std::move(items));
    }
    if (value.kind() == Object::Kind::list) {
      std::vector<Object> elements = value.elements();
      for (Object& element : elements) element = resolve(element, depth + 1);
      return Object::list(std::move(elements));
    }
    return value.kind() == Object::Kind::string ? interpolate(value, depth) : value;
  }

 private:
  void spend(int64_t values, const Object& place) {
    if ((repeats_ += values) > kMostRepeats)
      fail(place.where(), ": the references stand for over ", kMostRepeats, " values");
  }

  Object interpolate(const Object& value, int depth) {
    const std::string& text = value.as_string();
    if (following_ > 0) spend(weight_of(text), value);
    std::string result;
    size_t done = 0;
    for (size_t open = text.find("${"); open != std::string::npos; open = text.find("${", done)) {
      const size_t close = text.find('}', open);
      require(close != std::string::npos, value.where(), ": the ${ in ", value, " is never closed");
      Object target = follow(text.substr(open + 2, close - open - 2), value, depth);
      if (open == 0 && close + 1 == text.size()) return target;
      const std::string inserted = target.kind() == Object::Kind::string ? target.as_string() : to_string(target);
      spend(weight_of(inserted), value);
      result += text.substr(done, open - done) + inserted;
      done = close + 1;
    }
    return result + text.substr(done);
  }

  /// The value at "a.b.0" or "a.b[0]".
  Object follow(std::string path, const Object& user, int depth) {
    const std::string shown = concat(user.where(), ": ${", path, "}");
    require(depth < 2 * kMaxDepth, shown, " refers to itself");
    require(path.find(':') == std::string::npos, shown,
            " calls a resolver, which Kinema does not run; write its value");
    std::replace(path.begin(), path.end(), '[', '.');
    std::erase_if(path, [](char c) { return c == ']' || c == ' '; });

    const Scoped<int> following(following_, following_ + 1);
    Object place = root_;
    for (size_t start = 0, end = 0; start <= path.size(); start = end + 1) {
      end = std::min(path.find('.', start), path.size());
      const std::string part = path.substr(start, end - start);
      const auto index = parse_whole<int64_t>(part);
      const auto next = place.is_mapping()             ? place.find(part)
                        : place.is_sequence() && index ? place.find(*index)
                                                       : std::nullopt;
      require(next.has_value(), shown, " leads nowhere: there is no '", part, "'");
      place = next->is_mapping() && end < path.size() ? *next : resolve(*next, depth + 1).from(user.where());
    }
    return place;
  }

  const Object& root_;
  int following_ = 0;  ///< references being resolved
  int64_t repeats_ = 0;
};

}  // namespace

Object read_yaml(const std::filesystem::path& path) { return Parser(path).document().from(path.string()); }

std::map<std::string, int64_t> yaml_key_lines(const std::filesystem::path& path) {
  Parser parser(path);
  parser.document();
  return std::move(parser.key_lines);
}

Object resolve_references(const Object& root) { return resolve_references(root, root); }

Object resolve_references(const Object& root, const Object& part) {
  return Resolver(root).resolve(part, 0).from(part.where());
}

}  // namespace kinema::io
