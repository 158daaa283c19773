#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/core/state_dict.h"

namespace kinema::io {

/// A Python value, as `torch.save` stores them. Copies are cheap and independent, except that tensors stay shared.
///
///     Object saved = Object::dict({{"iteration", 7}, {"betas", Object::tuple({0.9, 0.999})}});
///     saved["betas"][1].as_int();  // InputError: "betas[1]: expected an int, found the float 0.999"
class Object {
 public:
  enum class Kind : uint8_t { none, boolean, integer, real, string, bytes, list, tuple, dict, tensor, instance };
  using Items = std::vector<std::pair<Object, Object>>;

  Object() = default;  ///< None
  template <std::integral T>
  Object(T value) : kind_(std::same_as<T, bool> ? Kind::boolean : Kind::integer), integer_(value) {}
  Object(double value) : kind_(Kind::real), real_(value) {}
  Object(std::string text);
  Object(std::string_view text) : Object(std::string(text)) {}
  Object(const char* text) : Object(std::string(text)) {}
  Object(Tensor tensor);
  /// A dict from names to tensors.
  Object(const StateDict& tensors);

  static Object bytes(std::string bytes);
  static Object list(std::vector<Object> elements = {});
  static Object tuple(std::vector<Object> elements = {});
  /// Keys are unique, may be of any kind, and keep their order.
  static Object dict(Items items = {});
  /// The record of an object of some class, such as "argparse.Namespace". It reads like a dict of `items` (those of a
  /// subclass of dict) followed by the attributes in `state`.
  static Object instance(std::string class_name, std::vector<Object> arguments, Object state, Items items = {});
  /// The record of a tensor of a type that Kinema lacks, such as "float8_e4m3fn": an instance without its elements.
  static Object unsupported_tensor(std::string_view type, const Dims& shape);

  Kind kind() const { return kind_; }
  bool is_none() const { return kind_ == Kind::none; }
  bool is_tensor() const { return kind_ == Kind::tensor; }
  bool is_unsupported_tensor() const;
  bool is_sequence() const { return kind_ == Kind::list || kind_ == Kind::tuple; }
  bool is_mapping() const { return kind_ == Kind::dict || kind_ == Kind::instance; }

  // Checked reading. A value of another kind is an InputError that gives the file and the keys that led here.

  bool as_bool() const;
  /// Also takes a bool, a whole float, or a tensor of one whole number.
  int64_t as_int() const;
  /// Also takes an int, or a tensor of one element.
  double as_double() const;
  /// A str or bytes.
  const std::string& as_string() const;
  Tensor as_tensor() const;
  std::vector<int64_t> as_ints() const;
  /// A mapping from strings to tensors, and nothing else.
  StateDict as_state_dict() const;

  /// Of a sequence or a mapping.
  size_t size() const;
  std::vector<Object> elements() const;
  Items items() const;
  /// A mapping's value, or a sequence's element.
  Object operator[](const Object& key) const;
  std::optional<Object> find(const Object& key) const;
  bool contains(const Object& key) const { return find(key).has_value(); }

  // Of an instance.

  const std::string& class_name() const;
  std::vector<Object> arguments() const;
  Object state() const;

  /// Adds an item to a dict, or replaces its value.
  Object& set(const Object& key, Object value);
  /// Adds an element to a list.
  Object& append(Object element);

  /// The same value, whose errors start with `origin`, usually a file's name.
  Object from(std::string origin) const;
  /// "model.pt: hp.downsample[0]", for the caller's own errors.
  std::string where() const;

  /// By kind and value. Tensors are equal if they are the same view of the same storage.
  bool operator==(const Object& other) const;

 private:
  struct Body;

  Object(Kind kind, Body body);
  Object child(const Object& key, Object value) const;
  void expect(bool holds, std::string_view what) const;
  Body& own_body();

  Kind kind_ = Kind::none;
  int64_t integer_ = 0;
  double real_ = 0;
  std::shared_ptr<Body> body_;
  std::string origin_, path_;
};

/// Much as Python would print it.
std::string to_string(const Object& object);

}  // namespace kinema::io
