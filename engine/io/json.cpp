#include "engine/io/json.h"

#include <nlohmann/json.hpp>

#include "engine/io/file.h"

namespace kinema::io {
namespace {

/// Builds the tree from the parser's events.
class Builder final : public nlohmann::json::json_sax_t {
 public:
  explicit Builder(const Reader& file) : file_(file) {}

  Object result() const { return open_.front().value[0]; }

  bool null() override { return add({}); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override {
    return add(std::in_range<int64_t>(value) ? Object(value) : Object(static_cast<double>(value)));
  }
  bool number_float(double value, const std::string&) override { return add(value); }
  bool string(std::string& value) override { return add(value); }
  bool binary(binary_t&) override { return false; }  // text has none

  bool start_array(size_t) override { return open(Object::list()); }
  bool end_array() override { return close(); }
  bool start_object(size_t) override { return open(Object::dict()); }
  bool end_object() override { return close(); }
  bool key(std::string& name) override {
    file_.require(!open_.back().value.contains(name), "the key '", name, "' is given twice; remove one");
    open_.back().key = name;
    return true;
  }

  bool parse_error(size_t, const std::string&, const nlohmann::json::exception& error) override {
    const std::string_view message = error.what();  // "[json.exception.parse_error.101] parse error at line ..."
    file_.fail("not valid JSON: ", message.substr(message.find(' ') + 1));
  }

 private:
  static constexpr size_t kMaxDepth = 100;

  struct Container {
    Object value, key;
  };

  bool add(Object value) {
    Container& parent = open_.back();
    parent.value.is_mapping() ? parent.value.set(parent.key, std::move(value)) : parent.value.append(std::move(value));
    return true;
  }
  bool open(Object container) {
    file_.require(open_.size() <= kMaxDepth, "nested more than ", kMaxDepth, " deep");
    open_.push_back({std::move(container)});
    return true;
  }
  bool close() {
    Object finished = std::move(open_.back().value);
    open_.pop_back();
    return add(std::move(finished));
  }

  const Reader& file_;
  std::vector<Container> open_{{Object::list()}};
};

}  // namespace

Object read_json(const std::filesystem::path& path) {
  const Reader file(path);
  file.reject_placeholder();
  file.require(!file.bytes().starts_with("\xff\xfe") && !file.bytes().starts_with("\xfe\xff"),
               "this is UTF-16; save the file as UTF-8");
  return parse_json(file);
}

Object parse_json(const Reader& text) {
  // The library would stop there, and call what came before it whole.
  text.require(text.bytes().find('\0') == std::string_view::npos, "not valid JSON: it holds a zero byte");
  Builder builder(text);
  nlohmann::json::sax_parse(text.bytes(), &builder);
  return builder.result().from(text.path());
}

}  // namespace kinema::io
