#include "engine/io/object.h"

#include <algorithm>
#include <cmath>

namespace kinema::io {

struct Object::Body {
  std::string text;  ///< or the class name
  Tensor tensor;
  std::vector<Object> elements;  ///< or the arguments
  Items items;
  Object state;
  /// Of the items, by their keys' hashes, once there are enough for a search to be slow.
  std::unordered_multimap<size_t, size_t> places;

  static size_t hash(const Object& key) {
    size_t sum = key.integer_ + std::hash<double>()(key.real_);
    if (key.body_ == nullptr) return sum;
    for (const Object& element : key.body_->elements) sum = sum * 1'000'003 + hash(element);
    return sum + std::hash<std::string>()(key.body_->text);
  }

  void index_new_items() {
    constexpr size_t kFew = 16;
    while (items.size() > kFew && places.size() < items.size())
      places.emplace(hash(items[places.size()].first), places.size());
  }

  Object* value_of(const Object& key) {
    if (places.empty()) {
      const auto found = std::find_if(items.begin(), items.end(), [&](const auto& item) { return item.first == key; });
      return found != items.end() ? &found->second : nullptr;
    }
    for (auto [place, end] = places.equal_range(hash(key)); place != end; ++place)
      if (items[place->second].first == key) return &items[place->second].second;
    return nullptr;
  }
};

namespace {

constexpr const char* kUnsupportedTensor = "torch.Tensor";
constexpr size_t kShown = 12;  // entries of a container, in messages

bool is_whole(double value) { return value == std::trunc(value) && std::abs(value) < 0x1p63; }

std::string join(const std::vector<Object>& elements) {
  std::string text;
  for (size_t i = 0; i < std::min(elements.size(), kShown); ++i) text += concat(i == 0 ? "" : ", ", elements[i]);
  return elements.size() > kShown ? text + ", ..." : text;
}

std::string describe(const Object& object) {
  constexpr std::string_view kNames[] = {"",       "the bool ", "the int ", "the float ",  "the string ",    "",
                                         "a list", "a tuple",   "a dict",   "the tensor ", "an instance of "};
  const std::string_view name = kNames[static_cast<int>(object.kind())];
  if (object.is_unsupported_tensor()) return concat(object, ", whose type is not supported; convert it in PyTorch");
  if (object.kind() == Object::Kind::instance) return concat(name, object.class_name());
  return object.is_sequence() || object.is_mapping() ? std::string(name) : concat(name, object);
}

}  // namespace

Object::Object(Kind kind, Body body) : kind_(kind), body_(std::make_shared<Body>(std::move(body))) {
  body_->index_new_items();
}

Object::Object(std::string text) : Object(Kind::string, {.text = std::move(text)}) {}

Object::Object(Tensor tensor) {
  if (tensor.defined()) *this = {Kind::tensor, {.tensor = std::move(tensor)}};
}

Object::Object(const StateDict& tensors) : Object(dict(Items(tensors.begin(), tensors.end()))) {}

Object Object::bytes(std::string bytes) { return {Kind::bytes, {.text = std::move(bytes)}}; }
Object Object::list(std::vector<Object> elements) { return {Kind::list, {.elements = std::move(elements)}}; }
Object Object::tuple(std::vector<Object> elements) { return {Kind::tuple, {.elements = std::move(elements)}}; }
Object Object::dict(Items items) { return {Kind::dict, {.items = std::move(items)}}; }

Object Object::instance(std::string class_name, std::vector<Object> arguments, Object state, Items items) {
  if (state.kind_ == Kind::dict) items.insert(items.end(), state.body_->items.begin(), state.body_->items.end());
  return {Kind::instance, {std::move(class_name), {}, std::move(arguments), std::move(items), std::move(state)}};
}

Object Object::unsupported_tensor(std::string_view type, const Dims& shape) {
  return instance(kUnsupportedTensor, {concat(type, shape)}, {});
}

bool Object::is_unsupported_tensor() const {
  return kind_ == Kind::instance && body_->text == kUnsupportedTensor && body_->elements.size() == 1 &&
         body_->elements[0].kind_ == Kind::string;
}

void Object::expect(bool holds, std::string_view what) const {
  if (!holds) fail(where(), ": expected ", what, ", found ", describe(*this));
}

bool Object::as_bool() const {
  expect(kind_ == Kind::boolean, "a bool");
  return integer_ != 0;
}

int64_t Object::as_int() const {
  if (is_tensor() && body_->tensor.numel() == 1) {
    if (!is_floating(body_->tensor.dtype())) return body_->tensor.to_vector<int64_t>()[0];
    const double value = body_->tensor.item();
    if (is_whole(value)) return static_cast<int64_t>(value);
  }
  if (kind_ == Kind::real && is_whole(real_)) return static_cast<int64_t>(real_);  // such as 1e5
  expect(kind_ == Kind::integer || kind_ == Kind::boolean, "an int");
  return integer_;
}

double Object::as_double() const {
  if (is_tensor() && body_->tensor.numel() == 1) return body_->tensor.item();
  if (kind_ == Kind::integer) return static_cast<double>(integer_);
  expect(kind_ == Kind::real, "a number");
  return real_;
}

const std::string& Object::as_string() const {
  expect(kind_ == Kind::string || kind_ == Kind::bytes, "a string");
  return body_->text;
}

Tensor Object::as_tensor() const {
  expect(is_tensor(), "a tensor");
  return body_->tensor;
}

std::vector<int64_t> Object::as_ints() const {
  std::vector<int64_t> values;
  for (const Object& element : elements()) values.push_back(element.as_int());
  return values;
}

StateDict Object::as_state_dict() const {
  StateDict tensors;
  for (const auto& [key, value] : items()) tensors.set(key.as_string(), value.as_tensor());
  return tensors;
}

size_t Object::size() const {
  expect(is_sequence() || is_mapping(), "a list, tuple or dict");
  return is_sequence() ? body_->elements.size() : body_->items.size();
}

Object Object::child(const Object& key, Object value) const {
  value.origin_ = origin_;
  // Every child holds a copy of its path, so no key may make that long.
  constexpr size_t kLongestKey = 200;
  if (key.kind_ == Kind::string) {
    value.path_ = concat(path_, path_.empty() ? "" : ".", std::string_view(key.as_string()).substr(0, kLongestKey));
  } else {
    value.path_ = key.body_ == nullptr ? concat(path_, '[', key, ']') : path_ + "[...]";
  }
  return value;
}

std::vector<Object> Object::elements() const {
  expect(is_sequence(), "a list or tuple");
  std::vector<Object> children;
  for (const Object& element : body_->elements) children.push_back(child(children.size(), element));
  return children;
}

Object::Items Object::items() const {
  expect(is_mapping(), "a dict");
  Items children;
  for (const auto& [key, value] : body_->items) children.emplace_back(child("<key>", key), child(key, value));
  return children;
}

std::optional<Object> Object::find(const Object& key) const {
  if (key.kind_ == Kind::integer && is_sequence()) {
    if (key.integer_ < 0 || key.integer_ >= std::ssize(body_->elements)) return {};
    return child(key, body_->elements[key.integer_]);
  }
  expect(is_mapping(), key.kind_ == Kind::integer ? "a list, tuple or dict" : "a dict");
  const Object* value = body_->value_of(key);
  return value != nullptr ? std::optional(child(key, *value)) : std::nullopt;
}

Object Object::operator[](const Object& key) const {
  if (auto value = find(key)) return *value;
  require(is_mapping(), where(), ": there is no element ", key, " among ", size());
  std::vector<Object> keys;
  for (const auto& item : body_->items) keys.push_back(item.first);
  fail(where(), ": there is no ", key, " among the keys [", join(keys), ']');
}

const std::string& Object::class_name() const {
  expect(kind_ == Kind::instance, "an instance");
  return body_->text;
}

std::vector<Object> Object::arguments() const {
  expect(kind_ == Kind::instance, "an instance");
  return child("<arguments>", tuple(body_->elements)).elements();
}

Object Object::state() const {
  expect(kind_ == Kind::instance, "an instance");
  return child("<state>", body_->state);
}

Object::Body& Object::own_body() {
  if (body_.use_count() > 1) body_ = std::make_shared<Body>(*body_);
  return *body_;
}

Object& Object::set(const Object& key, Object value) {
  expect(kind_ == Kind::dict, "a dict");
  Body& body = own_body();
  if (Object* old = body.value_of(key)) {
    *old = std::move(value);
  } else {
    body.items.emplace_back(key, std::move(value));
    body.index_new_items();
  }
  return *this;
}

Object& Object::append(Object element) {
  expect(kind_ == Kind::list, "a list");
  own_body().elements.push_back(std::move(element));
  return *this;
}

Object Object::from(std::string origin) const {
  Object copy = *this;
  copy.origin_ = std::move(origin);
  copy.path_.clear();
  return copy;
}

std::string Object::where() const {
  if (origin_.empty()) return path_.empty() ? "the value" : path_;
  return path_.empty() ? origin_ : concat(origin_, ": ", path_);
}

bool Object::operator==(const Object& other) const {
  if (kind_ != other.kind_ || integer_ != other.integer_ || real_ != other.real_) return false;
  if (body_ == other.body_) return true;
  const Body &a = *body_, &b = *other.body_;
  if (is_tensor()) {
    return a.tensor.storage() == b.tensor.storage() && a.tensor.offset() == b.tensor.offset() &&
           a.tensor.shape() == b.tensor.shape() && a.tensor.strides() == b.tensor.strides();
  }
  // A state that is a dict is among the items.
  const bool states_listed = a.state.kind_ == Kind::dict && b.state.kind_ == Kind::dict;
  return a.text == b.text && a.elements == b.elements && a.items == b.items &&
         (states_listed ? a.state.size() == b.state.size() : a.state == b.state);
}

std::string to_string(const Object& object) {
  using Kind = Object::Kind;
  if (object.is_unsupported_tensor()) return object.arguments()[0].as_string();
  switch (object.kind()) {
    case Kind::none: return "None";
    case Kind::boolean: return object.as_bool() ? "True" : "False";
    case Kind::integer: return concat(object.as_int());
    case Kind::real: return concat(object.as_double());
    case Kind::string: return concat('\'', object.as_string(), '\'');
    case Kind::bytes: return concat('<', object.as_string().size(), " bytes>");
    case Kind::list: return concat('[', join(object.elements()), ']');
    case Kind::tuple: return concat('(', join(object.elements()), ')');
    case Kind::tensor: return concat(object.as_tensor());
    case Kind::dict:
    case Kind::instance: break;
  }
  std::string text;
  for (const auto& [key, value] : object.items()) text += concat(text.empty() ? "" : ", ", key, ": ", value);
  return concat(object.kind() == Kind::instance ? object.class_name() : "", '{', text, '}');
}

}  // namespace kinema::io
