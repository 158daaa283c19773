// Writes pickles.
#include "engine/io/pickle.h"

#include <bit>

#include "engine/io/pickle_format.h"

namespace kinema::io {
namespace {

using Kind = Object::Kind;
using Op = PickleOp;

/// Keeps to the opcodes that PyTorch's weights-only loader knows.
class Pickler {
 public:
  explicit Pickler(std::vector<Tensor>& storages) : storages_(storages) {}

  std::string run(const Object& object) {
    emit(Op::proto);
    put<uint8_t>(out_, 2);
    write(object);
    emit(Op::stop);
    return std::move(out_);
  }

 private:
  void emit(Op op) { put<Op>(out_, op); }

  void write(const Object& object) {
    switch (object.kind()) {
      case Kind::none: return emit(Op::none);
      case Kind::boolean: return emit(object.as_bool() ? Op::true_value : Op::false_value);
      case Kind::integer:
        emit(Op::long8);
        put<uint8_t>(out_, sizeof(int64_t));
        return put<int64_t>(out_, object.as_int());
      case Kind::real:
        emit(Op::float64);
        return put<uint64_t>(out_, __builtin_bswap64(std::bit_cast<uint64_t>(object.as_double())));
      case Kind::string:
        require(object.as_string().size() <= UINT32_MAX, object.where(), ": a string of 4 GiB cannot be saved");
        emit(Op::unicode32);
        put<uint32_t>(out_, object.as_string().size());
        out_ += object.as_string();
        return;
      case Kind::bytes: return bytes(object.as_string());
      case Kind::list: emit(Op::empty_list); return marked(object.elements(), Op::appends);
      case Kind::tuple: return marked(object.elements(), Op::tuple);
      case Kind::dict: emit(Op::empty_dict); return items(object.items());
      case Kind::tensor: return tensor(object.as_tensor());
      case Kind::instance: return instance(object);
    }
  }

  void marked(const std::vector<Object>& elements, Op closing) {
    emit(Op::mark);
    for (const Object& element : elements) write(element);
    emit(closing);
  }

  void items(const Object::Items& items) {
    if (items.empty()) return;
    emit(Op::mark);
    for (const auto& [key, value] : items) {
      write(key);
      write(value);
    }
    emit(Op::set_items);
  }

  void global(std::string_view name) {
    const size_t dot = name.rfind('.');
    require(dot != name.npos, "the class name ", name, " lacks its module");
    emit(Op::global);
    out_ += concat(name.substr(0, dot), '\n', name.substr(dot + 1), '\n');
  }

  void call(std::string_view function, const std::vector<Object>& arguments) {
    global(function);
    marked(arguments, Op::tuple);
    emit(Op::reduce);
  }

  void bytes(std::string_view bytes) {
    std::string text;
    for (const uint8_t byte : bytes) append_utf8(text, byte);
    call("_codecs.encode", {text, "latin1"});
  }

  void tensor(const Tensor& tensor) {
    global("torch._utils._rebuild_tensor_v2");
    emit(Op::mark);

    emit(Op::mark);
    write("storage");
    global(kStorageClasses[static_cast<int>(tensor.dtype())]);
    write(concat(storages_.size()));
    write("cpu");
    write(tensor.numel());
    emit(Op::tuple);
    emit(Op::persistent_id);
    storages_.push_back(tensor);

    write(0);  // the offset
    for (const Dims& dims : {tensor.shape(), contiguous_strides(tensor.shape())})
      marked(std::vector<Object>(dims.begin(), dims.end()), Op::tuple);
    write(false);                         // requires_grad
    call("collections.OrderedDict", {});  // hooks
    emit(Op::tuple);
    emit(Op::reduce);
  }

  void instance(const Object& object) {
    require(!object.is_unsupported_tensor(), object.where(), ": ", object, " was not read, so it cannot be saved");
    global(object.class_name());
    marked(object.arguments(), Op::tuple);
    emit(Op::new_object);
    const Object state = object.state();
    Object::Items own = object.items();
    if (state.kind() == Kind::dict) own.erase(own.end() - static_cast<ptrdiff_t>(state.size()), own.end());
    items(own);
    if (state.is_none()) return;
    write(state);
    emit(Op::build);
  }

  std::vector<Tensor>& storages_;
  std::string out_;
};

}  // namespace

void append_utf8(std::string& text, uint32_t character) {
  int rest = character < 0x80 ? 0 : character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
  text += static_cast<char>((rest > 0 ? 0xff80 >> rest : 0) | character >> 6 * rest);
  while (rest-- > 0) text += static_cast<char>(0x80 | (character >> 6 * rest & 0x3f));
}

std::string pickle(const Object& object, std::vector<Tensor>& storages) { return Pickler(storages).run(object); }

}  // namespace kinema::io
