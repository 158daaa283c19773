// The format: a signature, a version, the header's length, the header as a Python dict, and then the elements.
#include "engine/io/npy.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "engine/io/file.h"
#include "engine/io/pickle.h"

namespace kinema::io {
namespace {

constexpr std::string_view kSignature = "\x93NUMPY";
constexpr std::pair<DType, std::string_view> kTypes[] = {
    {DType::f32, "<f4"}, {DType::f16, "<f2"}, {DType::f64, "<f8"},    {DType::i64, "<i8"},
    {DType::i32, "<i4"}, {DType::u8, "|u1"},  {DType::boolean, "|b1"}};

std::string_view skip(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

/// The header from the value of `key` onwards.
std::string_view value_of(const Reader& file, std::string_view header, std::string_view key) {
  const size_t position = header.find(key);
  file.require(position != header.npos, "the header has no ", key);
  return skip(header.substr(position + key.size()), "'\": ");
}

/// As NumPy spells it: "<f4" is a little-endian float of 4 bytes, and ">U3" a big-endian string of 3 characters.
struct ElementType {
  explicit ElementType(std::string_view spelling) : name(spelling), is_swapped(spelling.starts_with('>')) {
    const std::string_view code = skip(spelling, "<>|=");
    if (code.empty() || std::from_chars(code.begin() + 1, code.end(), width).ptr != code.end()) return;
    kind = code[0];
    for (const auto& [known, text] : kTypes)
      if (text.substr(1) == code) dtype = known;
  }

  bool is_integer() const { return (kind == 'i' || kind == 'u') && width <= 8 && std::has_single_bit(width); }
  bool is_text() const { return kind == 'S' || kind == 'U'; }
  int64_t bytes() const { return int64_t{width} * (kind == 'U' ? 4 : 1); }

  void require_number(const std::string& where) const {
    require(dtype || is_integer(), where, ": the element type '", name,
            "' is not supported; save floats, integers or bool");
  }

  std::string name;
  bool is_swapped;
  char kind = 0;
  uint32_t width = 0;
  std::optional<DType> dtype;  ///< if tensors have this type
};

/// A copy in this machine's byte order, with integers of a width that tensors lack as i64.
Tensor converted(std::string_view bytes, const ElementType& type, const Dims& shape, const std::string& where) {
  Tensor tensor = empty(shape, type.dtype.value_or(DType::i64));
  const int64_t size = size_of(tensor.dtype()), unused_bits = 64 - 8 * type.bytes();
  auto* out = static_cast<char*>(tensor.raw_data());
  for (size_t at = 0; at < bytes.size(); at += type.width, out += size) {
    uint64_t bits = 0;
    std::memcpy(&bits, &bytes[at], type.width);
    bits = type.is_swapped ? __builtin_bswap64(bits) : bits << unused_bits;
    const int64_t value =
        type.kind == 'i' ? static_cast<int64_t>(bits) >> unused_bits : static_cast<int64_t>(bits >> unused_bits);
    require(type.kind != 'u' || value >= 0, where, ": ", bits, " is too large for an int64");
    require(type.kind != 'b' || value <= 1, where, ": a bool is neither 0 nor 1");
    std::memcpy(out, &value, size);
  }
  return tensor;
}

Tensor read_elements(Reader& file, const ElementType& type, const Dims& shape) {
  type.require_number(file.path());
  if (type.dtype && !type.is_swapped) return file.tensor(shape, *type.dtype);
  return converted(file.take(file.multiply(shape.product(), type.bytes())), type, shape, file.path());
}

Dims parse_shape(const Reader& file, std::string_view text) {
  file.require(text.starts_with('('), "the shape is not a tuple");
  std::vector<int64_t> sizes;
  for (text = skip(text, "( "); !text.starts_with(')');) {
    const auto parsed = std::from_chars(text.data(), text.data() + text.size(), sizes.emplace_back());
    file.require(parsed.ec == std::errc{}, "the shape is not a tuple of sizes");
    text = skip(text.substr(parsed.ptr - text.data()), "L, ");
  }
  return file.shape(sizes);
}

/// Leaves `file` at the elements.
std::string_view read_header(Reader& file) {
  file.reject_placeholder();
  file.require(file.bytes().starts_with(kSignature), "not a NumPy .npy file",
               file.bytes().starts_with("PK") ? ", but a zip archive such as a .npz" : "");
  file.take(kSignature.size());
  const int version = file.read<uint16_t>() & 0xff;
  file.require(version >= 1 && version <= 3, "version ", version, " of the .npy format is not supported");
  return file.take(version == 1 ? file.read<uint16_t>() : file.read<uint32_t>());
}

std::string_view type_in(const Reader& file, std::string_view header) {
  const std::string_view text = value_of(file, header, "descr");
  return text.substr(0, text.find_first_of("'\""));
}

/// The same elements, taken to have the first axis innermost.
Tensor in_fortran_order(const Tensor& dense) {
  const Dims& shape = dense.shape();
  Dims strides = shape;
  for (int64_t axis = 0, stride = 1; axis < shape.size(); stride *= shape[axis++]) strides[axis] = stride;
  return dense.as_strided(shape, strides, dense.offset());
}

Tensor read_array(Reader file) {
  const std::string_view header = read_header(file);
  const Dims shape = parse_shape(file, value_of(file, header, "shape"));
  const std::string_view order = value_of(file, header, "fortran_order");
  file.require(order.starts_with("True") || order.starts_with("False"), "fortran_order is neither True nor False");
  const Tensor tensor = read_elements(file, ElementType(type_in(file, header)), shape);
  return order.starts_with("True") ? in_fortran_order(tensor) : tensor;
}

Tensor storable(const std::filesystem::path& path, const Tensor& tensor) {
  require(tensor.defined(), "cannot write ", path, ": the tensor is undefined");
  return tensor.dtype() == DType::bf16 ? tensor.detach().to(DType::f32) : tensor;
}

/// All that comes before the elements.
std::string header_of(std::string_view type, const Dims& shape) {
  std::string header = concat("{'descr': '", type);
  header += "', 'fortran_order': False, 'shape': (";
  for (int64_t size : shape) header += concat(size, ", ");
  header += "), }";
  constexpr int64_t kPreamble = 10, kAlignment = 64;
  header.resize(round_up(kPreamble + std::ssize(header) + 1, kAlignment) - kPreamble, ' ');
  header.back() = '\n';

  std::string preamble(kSignature);
  put<uint16_t>(preamble, 1);
  put<uint16_t>(preamble, header.size());
  return preamble + header;
}

std::string header_of(const Tensor& tensor) {
  const auto is_its_type = [&](const auto& entry) { return entry.first == tensor.dtype(); };
  return header_of(std::find_if(std::begin(kTypes), std::end(kTypes), is_its_type)->second, tensor.shape());
}

/// One element of bytes or of UTF-32, without the zeros that pad it, as UTF-8.
std::string text_in(std::string_view bytes, const ElementType& type) {
  if (type.kind == 'S') return std::string(bytes.substr(0, bytes.find_last_not_of('\0') + 1));
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 4) {
    uint32_t c = 0;
    std::memcpy(&c, &bytes[at], sizeof c);
    if (type.is_swapped) c = __builtin_bswap32(c);
    if (c != 0) append_utf8(text, c);
  }
  return text;
}

Object unpickled_array(const Object& array, const Object& contents, const Object& dtype, const Object& sizes,
                       bool is_fortran) {
  const std::string where = array.where(), &bytes = contents.as_string();
  const ElementType type(dtype.state()[1].as_string() + Object::tuple(dtype.arguments()).from(where)[0].as_string());
  if (!type.is_text()) type.require_number(where);

  Dims shape;
  int64_t reach = std::max<int64_t>(type.bytes(), 8);  // zeros are skipped, since an empty tensor has strides too
  for (const int64_t size : sizes.as_ints()) {
    require(shape.size() < Dims::kMax && size >= 0 && !__builtin_mul_overflow(reach, size > 0 ? size : 1, &reach),
            where, ": the array's shape is impossible");
    shape.push_back(size);
  }
  require(type.bytes() > 0 && shape.product() * type.bytes() == std::ssize(bytes), where,
          ": the array's shape does not fit its contents");

  if (type.is_text()) {
    Object strings = Object::list();
    for (size_t at = 0; at < bytes.size(); at += type.bytes())
      strings.append(text_in(std::string_view(bytes).substr(at, type.bytes()), type));
    return strings.from(where);
  }
  const bool is_plain = type.dtype && type.kind != 'b' && !type.is_swapped && !bytes.empty();
  const Tensor tensor = is_plain ? from_host(bytes.data(), shape, *type.dtype) : converted(bytes, type, shape, where);
  return Object(is_fortran ? in_fortran_order(tensor) : tensor).from(where);
}

}  // namespace

Tensor read_npy(const std::filesystem::path& path) { return read_array(Reader(path)); }

Object from_numpy(const Object& object) {
  const std::string_view name = object.kind() == Object::Kind::instance ? object.class_name() : std::string_view();
  if (name == "numpy.core.numeric._frombuffer") {  // as protocol 5 has it: (contents, dtype, shape, order)
    const Object parts = Object::tuple(object.arguments()).from(object.where());
    require(parts[3] == "C" || parts[3] == "F", object.where(), ": arrays of order ", parts[3],
            " are not supported; save it contiguous");
    return unpickled_array(object, parts[0], parts[1], parts[2], parts[3] == "F");
  }
  if (name != "numpy.core.multiarray._reconstruct" && name != "numpy.ndarray") return object;
  const Object state = object.state();  // (version, shape, dtype, is Fortran, contents)
  if (state[4].is_sequence()) return state[4];
  return unpickled_array(object, state[4], state[2], state[1], state[3].as_int() != 0);
}

Object read_npy_object(const std::filesystem::path& path) {
  Reader file(path);
  const std::string_view type = type_in(file, read_header(file));
  file.require(type == "|O", "expected a pickled Python value, but this is an array of '", type, "'");
  const Object array = from_numpy(
      unpickle(file, [&](const std::string&, DType, int64_t) -> Tensor { file.fail("it holds a torch tensor"); }));
  return array.is_sequence() && array.size() == 1 ? array[0].from(path) : array;
}

void write_npy_object(const std::filesystem::path& path, const Object& object) {
  // NumPy makes an empty array, and then gives it this state.
  const Object type =
      Object::instance("numpy.dtype", {"O8", false, true}, Object::tuple({3, "|", {}, {}, {}, -1, -1, 63}));
  const Object array = Object::instance("numpy.ndarray", {Object::tuple({0})},
                                        Object::tuple({1, Object::tuple(), type, false, Object::list({object})}));
  std::vector<Tensor> storages;
  const std::string program = pickle(array, storages);
  require(storages.empty(), "cannot write ", path, ": the value holds tensors");
  write_file_atomically(path, header_of("|O", {}) + program);
}

Npz::Npz(const std::filesystem::path& path) : path_(path) {
  const Reader file(path);
  file.reject_placeholder();
  file.require(file.bytes().starts_with("PK"), "not a NumPy .npz file");
  entries_ = read_zip(file);
}

Reader Npz::open(const std::string& name) const {
  if (contains(name)) return entries_.at(name + ".npy").open();
  std::string names;
  for (const auto& [file, entry] : entries_)
    names += concat(names.empty() ? "" : ", ", file.substr(0, file.rfind('.')));
  fail(path_, ": there is no array '", name, "' among [", names, "]");
}

Tensor Npz::operator[](const std::string& name) const { return read_array(open(name)); }

std::string Npz::text(const std::string& name) const {
  Reader file = open(name);
  const std::string_view header = read_header(file);
  const ElementType type(type_in(file, header));
  file.require(type.is_text(), name, " must be a string, but its type is '", type.name, "'");
  const Dims shape = parse_shape(file, value_of(file, header, "shape"));
  file.require(shape.product() == 1, name, " must be one string, but its shape is ", shape);
  return text_in(file.take(type.bytes()), type);
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  const Tensor stored = storable(path, tensor);
  write_file_atomically(path, [&](Writer& file) {
    file.write(header_of(stored));
    file.write(HostBytes(stored));
  });
}

void write_npz(const std::filesystem::path& path, const StateDict& arrays) {
  write_file_atomically(path, [&](Writer& file) {
    ZipWriter zip(file);
    for (const auto& [name, tensor] : arrays) {
      const Tensor stored = storable(path, tensor);
      zip.add(name + ".npy", concat(header_of(stored), HostBytes(stored)));
    }
    zip.finish();
  });
}

}  // namespace kinema::io
