// Reads pickles.
#include <algorithm>
#include <bit>
#include <charconv>
#include <deque>
#include <unordered_map>

#include "engine/core/scoped.h"
#include "engine/io/pickle.h"
#include "engine/io/pickle_format.h"
#include "engine/ops/pointwise.h"

namespace kinema::io {
namespace {

using Kind = Object::Kind;
using Op = PickleOp;

/// The storages of types that tensors lack, with as many elements of one that they have as are equally wide.
struct OtherStorage {
  std::string_view class_name, type;
  DType stand_in;
  int count = 1;
};
constexpr OtherStorage kOtherStorages[] = {{"torch.storage.UntypedStorage", "bytes", DType::u8},
                                           {"torch.CharStorage", "int8", DType::u8},
                                           {"torch.ShortStorage", "int16", DType::f16},
                                           {"torch.ComplexFloatStorage", "complex64", DType::f64},
                                           {"torch.ComplexDoubleStorage", "complex128", DType::f64, 2},
                                           {"torch.QInt8Storage", "qint8", DType::u8},
                                           {"torch.QUInt8Storage", "quint8", DType::u8},
                                           {"torch.QInt32Storage", "qint32", DType::i32}};

/// A pickle is a program for a stack machine whose containers are changed after they are shared, and may hold
/// themselves. So it runs on a graph of Values, which `freeze` then turns into a tree of bounded size and depth.
class Unpickler {
 public:
  Unpickler(Reader& file, const StorageLoader& load_storage)
      : file_(file), load_storage_(load_storage), start_(file.position()) {}

  Object run() {
    for (Op op{}; (op = file_.read<Op>()) != Op::stop;) step(op);
    return freeze(pop());
  }

 private:
  static constexpr int kMaxDepth = 100;
  static constexpr int64_t kMostRepeats = int64_t{1}
                                          << 28;  ///< elements by which an expanded tensor outgrows its storage

  struct Value {
    Kind kind = Kind::none;
    Object leaf;                   ///< the value itself, or an instance's class name
    std::vector<Value*> elements;  ///< or an instance's arguments
    std::vector<Value*> items;     ///< keys and values in turn
    Value* state = nullptr;
    bool is_storage = false;
    std::string_view other_type;   ///< of a storage, if tensors lack it
    mutable bool is_open = false;  ///< is being frozen
  };
  using Values = std::vector<Value*>;

  void step(Op op) {
    switch (op) {
      case Op::proto: return file_.require(file_.read<uint8_t>() <= 5, "pickle protocols above 5 are not supported");
      case Op::frame: file_.take(8); return;
      case Op::mark: return marks_.push_back(stack_.size());
      case Op::pop: pop(); return;
      case Op::pop_mark: pop_to_mark(); return;
      case Op::dup: return push(top());
      case Op::stop: return;

      case Op::none: return push(leaf({}));
      case Op::true_value: return push(leaf(true));
      case Op::false_value: return push(leaf(false));
      case Op::uint8: return push(leaf(file_.read<uint8_t>()));
      case Op::uint16: return push(leaf(file_.read<uint16_t>()));
      case Op::int32: return push(leaf(file_.read<int32_t>()));
      case Op::long8: return push(leaf(integer(sized<uint8_t>(), true)));
      case Op::long32: return push(leaf(integer(sized<uint32_t>(), true)));
      case Op::float64: return push(leaf(std::bit_cast<double>(__builtin_bswap64(file_.read<uint64_t>()))));
      case Op::string8:
      case Op::unicode8: return push(leaf(sized<uint8_t>()));
      case Op::string32:
      case Op::unicode32: return push(leaf(sized<uint32_t>()));
      case Op::unicode64: return push(leaf(sized<uint64_t>()));
      case Op::bytes8: return push(leaf(Object::bytes(sized<uint8_t>())));
      case Op::bytes32: return push(leaf(Object::bytes(sized<uint32_t>())));
      case Op::bytes64:
      case Op::bytearray64: return push(leaf(Object::bytes(sized<uint64_t>())));

      case Op::empty_tuple: return push(container(Kind::tuple));
      case Op::tuple1: return push(container(Kind::tuple, pop_last(1)));
      case Op::tuple2: return push(container(Kind::tuple, pop_last(2)));
      case Op::tuple3: return push(container(Kind::tuple, pop_last(3)));
      case Op::tuple: return push(container(Kind::tuple, pop_to_mark()));
      case Op::empty_list:
      case Op::empty_set: return push(container(Kind::list));
      case Op::list:
      case Op::frozen_set: return push(container(Kind::list, pop_to_mark()));
      case Op::append: return extend(pop_last(1));
      case Op::appends:
      case Op::add_items: return extend(pop_to_mark());
      case Op::empty_dict: return push(container(Kind::dict));
      case Op::dict: {
        const Values items = pop_to_mark();
        push(container(Kind::dict));
        return set_items(items);
      }
      case Op::set_item: return set_items(pop_last(2));
      case Op::set_items: return set_items(pop_to_mark());

      case Op::put8: return remember(file_.read<uint8_t>());
      case Op::put32: return remember(file_.read<uint32_t>());
      case Op::memoize: return remember(memo_.size());
      case Op::get8: return recall(file_.read<uint8_t>());
      case Op::get32: return recall(file_.read<uint32_t>());

      case Op::global: return push(global_in_lines());
      case Op::stack_global: {
        const Values names = pop_last(2);
        return push(global(freeze(names[0]).as_string(), freeze(names[1]).as_string()));
      }
      case Op::new_object_ex: pop(); [[fallthrough]];  // the keyword arguments
      case Op::new_object:
      case Op::reduce: {
        const Values operands = pop_last(2);
        return push(call(operands[0], operands[1]));
      }
      case Op::build: {
        Value* state = pop();
        if (top()->kind == Kind::instance) top()->state = state;  // a state dict's `_metadata` is dropped
        return;
      }
      case Op::persistent_id: return push(persistent(pop()));

      case Op::int_line:
      case Op::long_line: return push(leaf(decimal(line())));
      case Op::float_line: return push(leaf(number<double>(line())));
      case Op::string_line: return push(leaf(unquoted(line())));
      case Op::unicode_line: return push(leaf(unescaped_unicode(line())));
      case Op::put_line: return remember(number<uint64_t>(line()));
      case Op::get_line: return recall(number<uint64_t>(line()));
      case Op::instance_line: {
        Value* type = global_in_lines();
        return push(call(type, container(Kind::tuple, pop_to_mark())));
      }
      case Op::instance: {
        const Values operands = pop_to_mark();
        check(!operands.empty());
        return push(call(operands[0], container(Kind::tuple, {operands.begin() + 1, operands.end()})));
      }
    }
    file_.fail("the pickle is damaged: it has the opcode ", static_cast<int>(op));
  }

  void check(bool holds) const { file_.require(holds, "the pickle is damaged near byte ", file_.position()); }

  template <class Length>
  std::string sized() {
    return std::string(file_.take(file_.read<Length>()));
  }

  // Arguments in text.

  /// Python 2 on Windows wrote them with carriage returns.
  std::string_view line() {
    const std::string_view text = file_.line();
    return text.substr(0, text.size() - (text.ends_with('\r') ? 1 : 0));
  }

  template <class Number, class... Base>
  Number number(std::string_view text, Base... base) const {
    Number value{};
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base...);
    check(error == std::errc() && end == text.end());
    return value;
  }

  /// One beyond 64 bits becomes an instance holding its digits.
  Object decimal(std::string_view text) const {
    if (text == "00" || text == "01") return text == "01";
    if (text.ends_with('L')) text.remove_suffix(1);
    int64_t value = 0;
    const bool is_huge = std::from_chars(text.begin(), text.end(), value).ec == std::errc::result_out_of_range;
    return is_huge ? Object::instance("builtins.int", {text}, {}) : number<int64_t>(text);
  }

  /// The digits after the letter of an escape such as \x7f, which `at` then passes.
  uint32_t hexadecimal(std::string_view text, size_t& at, size_t digits) const {
    check(at + digits < text.size());
    return number<uint32_t>(text.substr(std::exchange(at, at + digits) + 1, digits), 16);
  }

  /// Python 2's `repr` of a string of bytes.
  std::string unquoted(std::string_view text) const {
    constexpr std::string_view kLetters = "nrt\\'\"", kMeanings = "\n\r\t\\'\"";
    check(text.size() >= 2 && (text[0] == '\'' || text[0] == '"') && text.back() == text[0]);
    text = text.substr(1, text.size() - 2);
    std::string bytes;
    for (size_t at = 0; at < text.size(); ++at) {
      if (text[at] != '\\') {
        bytes += text[at];
        continue;
      }
      check(++at < text.size());
      const size_t known = kLetters.find(text[at]);
      check(known != kLetters.npos || text[at] == 'x');
      bytes += known != kLetters.npos ? kMeanings[known] : static_cast<char>(hexadecimal(text, at, 2));
    }
    return bytes;
  }

  /// Latin-1 with \u and \U escapes, as UTF-8.
  std::string unescaped_unicode(std::string_view text) const {
    std::string utf8;
    for (size_t at = 0; at < text.size(); ++at) {
      uint32_t c = static_cast<uint8_t>(text[at]);
      if (const std::string_view pair = text.substr(at, 2); pair == "\\u" || pair == "\\U")
        c = hexadecimal(text, ++at, pair == "\\u" ? 4 : 8);
      append_utf8(utf8, c);
    }
    return utf8;
  }

  // The stack and the memo.

  void push(Value* value) { stack_.push_back(value); }
  Value* top() const {
    check(!stack_.empty());
    return stack_.back();
  }
  Values pop_last(size_t count) {
    check(count <= stack_.size());
    Values last(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return last;
  }
  Value* pop() { return pop_last(1)[0]; }
  Values pop_to_mark() {
    check(!marks_.empty() && marks_.back() <= stack_.size());
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop_last(count);
  }
  void remember(uint64_t slot) { memo_[slot] = top(); }
  void recall(uint64_t slot) {
    check(memo_.contains(slot));
    push(memo_[slot]);
  }

  // Building values.

  Value* leaf(const Object& object) { return &values_.emplace_back(Value{object.kind(), object}); }
  Value* container(Kind kind, Values elements = {}) {
    spend(elements.size());
    return &values_.emplace_back(Value{kind, {}, std::move(elements)});
  }
  /// A class or a function is an instance that has not been called.
  Value* global(std::string_view module, std::string_view name) {
    if (module == "__builtin__") module = "builtins";
    if (module == "copy_reg") module = "copyreg";
    if (module == "numpy._core.multiarray") module = "numpy.core.multiarray";
    if (module == "numpy._core.numeric") module = "numpy.core.numeric";
    file_.require(module.size() + name.size() < 1000, "the pickle is damaged: a class has an endless name");
    return &values_.emplace_back(Value{Kind::instance, concat(module, '.', name)});
  }
  Value* global_in_lines() {
    const std::string_view module = line();
    return global(module, line());
  }
  void extend(const Values& elements) {
    check(top()->kind == Kind::list || top()->kind == Kind::instance);
    top()->elements.insert(top()->elements.end(), elements.begin(), elements.end());
  }
  void set_items(const Values& items) {
    check(items.size() % 2 == 0 && (top()->kind == Kind::dict || top()->kind == Kind::instance));
    top()->items.insert(top()->items.end(), items.begin(), items.end());
  }

  /// Little-endian. One beyond 64 bits, such as a random generator's state, becomes an instance holding its bytes.
  static Object integer(const std::string& bytes, bool is_signed) {
    const bool negative = !bytes.empty() && (bytes.back() & 0x80) != 0;
    if (bytes.size() > 8 || (bytes.size() == 8 && negative && !is_signed))
      return Object::instance("builtins.int", {Object::bytes(bytes)}, {});
    int64_t value = is_signed && negative ? -1 : 0;
    std::memcpy(&value, bytes.data(), bytes.size());
    return value;
  }

  // The calls that are understood.

  Value* call(Value* callee, Value* argument_tuple) {
    check(callee->kind == Kind::instance && argument_tuple->kind == Kind::tuple);
    const std::string& name = name_of(callee);
    const Values& arguments = argument_tuple->elements;
    const auto argument = [&](size_t i) {
      check(i < arguments.size());
      return arguments[i];
    };

    if (name == "torch._utils._rebuild_tensor_v2" || name == "torch._utils._rebuild_tensor" ||
        name == "torch._utils._rebuild_qtensor")
      return leaf(tensor(*argument(0), freeze(argument_tuple)));
    if (name == "torch._utils._rebuild_tensor_v3") {  // for the types that have no class of storage
      const std::string& type = name_of(argument(6));
      return leaf(
          Object::unsupported_tensor(type.substr(type.find('.') + 1), file_.shape(freeze(argument(2)).as_ints())));
    }
    if (name == "torch._utils._rebuild_parameter" || name == "torch._utils._rebuild_parameter_with_state")
      return argument(0);
    if (name == "torch._tensor._rebuild_from_type_v2" && name_of(argument(0)) != name)
      return call(argument(0), argument(2));
    if (name == "torch.Size") return container(Kind::tuple, argument(0)->elements);
    if (name == "builtins.set" || name == "builtins.frozenset")
      return container(Kind::list, arguments.empty() ? Values{} : arguments[0]->elements);
    if (name == "collections.OrderedDict") return ordered_dict(arguments.empty() ? Values{} : arguments[0]->elements);
    if (name == "builtins.bytes" && arguments.empty()) return leaf(Object::bytes(""));
    if (name == "_codecs.encode") return leaf(Object::bytes(latin1(freeze(argument(0)).as_string())));
    if (name == "numpy.core.multiarray.scalar")
      if (const auto scalar = numpy_scalar(freeze(argument_tuple))) return leaf(*scalar);

    const bool reconstructs = name == "copyreg._reconstructor";  // (class, base class, value of the base)
    Value* instance = container(Kind::instance, reconstructs ? Values{} : arguments);
    instance->leaf = reconstructs ? name_of(argument(0)) : name;
    if (reconstructs) instance->items = argument(2)->items;
    spend(instance->items.size());
    return instance;
  }

  const std::string& name_of(const Value* value) const {
    check(value->kind == Kind::instance && value->leaf.kind() == Kind::string);
    return value->leaf.as_string();
  }

  Value* ordered_dict(const Values& pairs) {
    spend(pairs.size());
    Value* dict = container(Kind::dict);
    for (const Value* pair : pairs) {
      check(pair->elements.size() == 2);
      dict->items.insert(dict->items.end(), pair->elements.begin(), pair->elements.end());
    }
    return dict;
  }

  /// Protocol 2 has no bytes, and stores each as the character of that number, in UTF-8.
  std::string latin1(std::string_view text) {
    spend(text.size() / 16);
    std::string bytes;
    for (size_t i = 0; i < text.size(); ++i) {
      const auto lead = static_cast<uint8_t>(text[i]);
      check(lead < 0x80 || ((lead & 0xfe) == 0xc2 && i + 1 < text.size()));
      bytes += static_cast<char>(lead < 0x80 ? lead : lead << 6 | (text[++i] & 0x3f));
    }
    return bytes;
  }

  /// From (dtype, bytes), if it is a number.
  static std::optional<Object> numpy_scalar(const Object& arguments) {
    const std::vector<Object> type = arguments[0].arguments();
    if (type.empty() || arguments.size() != 2) return {};
    const std::string code = type[0].as_string();
    if (code.size() != 2 || code.find_first_of("biuf") != 0) return {};
    if (std::ssize(arguments[1].as_string()) != code[1] - '0') return {};
    std::string bytes = arguments[1].as_string();
    if (arguments[0].state()[1] == ">") std::reverse(bytes.begin(), bytes.end());
    const auto as = [&](auto value) {
      std::memcpy(&value, bytes.data(), sizeof value);
      return static_cast<double>(value);
    };
    if (code == "f8") return as(double{});
    if (code == "f4") return as(float{});
    if (code == "f2") return as(Float16{});
    if (code == "b1") return bytes[0] != 0;
    if (code[0] == 'i' || code[0] == 'u') return integer(bytes, code[0] == 'i');
    return {};
  }

  Value* persistent(const Value* id) {
    // The older format records the source of each module's class this way too.
    const bool is_class = id->elements.size() > 1 && id->elements[0]->leaf == "module";
    return is_class ? id->elements[1] : storage(freeze(id));
  }

  /// From ("storage", class, key, device, numel), and in the older format a sixth element.
  Value* storage(const Object& id) {
    check(id[0] == "storage");
    file_.require(id.size() == 5 || id[5].is_none(),
                  "storage views are not supported; save it again with PyTorch 1.0+");
    const std::string type = id[1].class_name();
    const auto* found = std::find(std::begin(kStorageClasses), std::end(kStorageClasses), type);
    const auto* other = std::ranges::find(kOtherStorages, type, &OtherStorage::class_name);
    const bool is_other = other != std::end(kOtherStorages);
    file_.require(is_other || found != std::end(kStorageClasses), "tensors of ", type, " are not supported");
    Value* value =
        leaf(load_storage_(id[2].as_string(), is_other ? other->stand_in : static_cast<DType>(found - kStorageClasses),
                           file_.multiply(id[4].as_int(), is_other ? other->count : 1)));
    value->is_storage = true;
    if (is_other) value->other_type = other->type;
    return value;
  }

  /// From (storage, offset, sizes, strides, requires_grad, hooks, marks), of which the last three may be missing.
  Object tensor(const Value& storage, const Object& arguments) {
    check(storage.is_storage);
    if (!storage.other_type.empty())
      return Object::unsupported_tensor(storage.other_type, file_.shape(arguments[2].as_ints()));
    const Tensor elements = storage.leaf.as_tensor();
    const Object marks = arguments.find(6).value_or(Object());
    if (!marks.is_mapping() || marks.find("neg") != true) return view(elements, arguments);
    file_.require(is_floating(elements.dtype()), "a tensor of ", elements.dtype(), " is marked as negated");
    Tensor& negated = negated_[elements.raw_data()];
    if (!negated.defined() || negated.numel() != elements.numel()) negated = -elements;
    return view(negated, arguments);
  }

  Tensor view(const Tensor& storage, const Object& arguments) const {
    const int64_t offset = arguments[1].as_int();
    const Dims shape = file_.shape(arguments[2].as_ints());
    const std::vector<int64_t> strides = arguments[3].as_ints();
    check(std::ssize(strides) == shape.size());
    if (shape.product() == 0) return empty(shape, storage.dtype());
    file_.require(shape.product() - storage.numel() <= kMostRepeats, "a tensor of shape ", shape, " repeats the ",
                  storage.numel(), " elements of its storage too often; save it contiguous");
    Dims steps;
    int64_t end = file_.add(offset, 1);
    for (int axis = 0; axis < shape.size(); ++axis) {
      end = file_.add(end, file_.multiply(shape[axis] - 1, strides[axis]));
      steps.push_back(std::min(strides[axis], storage.numel()));  // on an axis of size 1 it could be anything
    }
    file_.require(end <= storage.numel(), "a tensor of shape ", shape, " reaches beyond its storage");
    return storage.as_strided(shape, steps, storage.offset() + offset);
  }

  /// Sharing lets a few bytes describe an enormous tree, so the work allowed grows only with the bytes read.
  void spend(size_t count) {
    spent_ += count;
    file_.require(spent_ <= 100'000 + 8 * (file_.position() - start_), "the pickle repeats its contents too often");
  }

  Object freeze(const Value* value) { return freeze(value, 0).from(file_.path()); }

  Object freeze(const Value* value, int depth) {
    file_.require(depth < kMaxDepth, "the pickle holds itself, or is nested too deeply; save a plain state dict");
    spend(1);
    if (value->is_open && value->kind == Kind::instance) return {};  // a child's link to its parent
    const Scoped<bool> open(value->is_open, true);
    std::vector<Object> elements;
    for (const Value* element : value->elements) elements.push_back(freeze(element, depth + 1));
    Object::Items items;
    for (size_t i = 0; i < value->items.size(); i += 2)
      items.emplace_back(freeze(value->items[i], depth + 1), freeze(value->items[i + 1], depth + 1));

    if (value->kind == Kind::list) return Object::list(std::move(elements));
    if (value->kind == Kind::tuple) return Object::tuple(std::move(elements));
    if (value->kind == Kind::dict) return Object::dict(std::move(items));
    if (!value->other_type.empty())
      return Object::unsupported_tensor(value->other_type, value->leaf.as_tensor().shape());
    if (value->kind != Kind::instance || value->leaf.kind() != Kind::string) return value->leaf;
    return Object::instance(value->leaf.as_string(), std::move(elements),
                            value->state != nullptr ? freeze(value->state, depth + 1) : Object(), std::move(items));
  }

  Reader& file_;
  const StorageLoader& load_storage_;
  uint64_t start_, spent_ = 0;
  std::deque<Value> values_;
  Values stack_;
  std::vector<size_t> marks_;
  std::unordered_map<uint64_t, Value*> memo_;
  std::unordered_map<const void*, Tensor> negated_;  ///< copies of storages, which their views share
};

}  // namespace

Object unpickle(Reader& file, const StorageLoader& load_storage) { return Unpickler(file, load_storage).run(); }

}  // namespace kinema::io
