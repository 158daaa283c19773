// Files of tensors, and Python's values as the engine stores them.
#include <nanobind/stl/filesystem.h>

#include "engine/io/file.h"
#include "engine/io/npy.h"
#include "engine/io/safetensors.h"
#include "engine/io/torch_file.h"
#include "engine/io/weights.h"
#include "python/bindings/bindings.h"
#include "python/bindings/objects.h"
#include "trainers/core/checkpoint.h"

namespace kinema::python {
namespace {

namespace fs = std::filesystem;

/// A run's best checkpoint, or one of its checkpoints, or whatever else holds weights.
StateDict read_any_weights(const fs::path& path) {
  const bool is_ours = fs::is_directory(path) && (fs::exists(path / "checkpoints") ||
                                                  path.filename() == "checkpoints" || fs::exists(path / "state.toml"));
  if (!is_ours) return io::read_weights(path);
  return trainers::load_checkpoint(trainers::locate_checkpoints(path, trainers::Prefer::best).at(0)).weights();
}

io::Object read_any(const fs::path& path) {
  if (fs::is_directory(path) || path.extension() == ".json") return read_any_weights(path);
  if (path.extension() == ".npy") return io::read_npy(path);
  const io::MappedFile file(path);
  const bool is_safetensors = file.bytes().size() > 8 && file.bytes().substr(7, 2) == std::string_view("\0{", 2);
  return is_safetensors ? io::read_weights(path) : io::read_torch(path);
}

}  // namespace

nb::object to_python(const io::Object& value) {
  using Kind = io::Object::Kind;
  if (value.is_tensor() || value.is_unsupported_tensor()) return nb::cast(value.as_tensor());
  if (value.is_mapping()) {
    nb::dict items;
    for (const auto& [key, item] : value.items()) items[to_python(key)] = to_python(item);
    return items;
  }
  if (value.is_sequence()) {
    nb::list items;
    for (const io::Object& item : value.elements()) items.append(to_python(item));
    return value.kind() == Kind::tuple ? nb::object(nb::tuple(items)) : nb::object(items);
  }
  switch (value.kind()) {
    case Kind::boolean: return nb::bool_(value.as_bool());
    case Kind::integer: return nb::int_(value.as_int());
    case Kind::real: return nb::float_(value.as_double());
    case Kind::string: return nb::cast(value.as_string());
    case Kind::bytes: return nb::bytes(value.as_string().data(), value.as_string().size());
    default: return nb::none();
  }
}

io::Object from_python(nb::handle value, int depth) {
  require(depth < 100, "save: the value contains itself, or is nested over 100 deep");
  PyObject* object = value.ptr();
  if (value.is_none()) return {};
  if (const Tensor* tensor = unwrap(value)) return tensor->detach();
  if (PyBool_Check(object)) return object == Py_True;
  if (int64_t number = 0; PyLong_Check(object) && nb::try_cast(value, number)) return number;
  if (PyFloat_Check(object)) return PyFloat_AsDouble(object);
  if (PyUnicode_Check(object)) return nb::cast<std::string>(value);
  if (PyBytes_Check(object))
    return io::Object::bytes({PyBytes_AsString(object), static_cast<size_t>(PyBytes_Size(object))});
  if (PyDict_Check(object)) {
    io::Object::Items items;
    for (const nb::handle item : value.attr("items")())
      items.emplace_back(from_python(item[0], depth + 1), from_python(item[1], depth + 1));
    return io::Object::dict(std::move(items));
  }
  require(PyList_Check(object) || PyTuple_Check(object),
          "expected tensors, numbers, text, lists, tuples and dicts, got ", nb::inst_name(value).c_str(),
          ". For a module, take its state_dict(); for other objects, vars()");
  std::vector<io::Object> items;
  for (const nb::handle item : value) items.push_back(from_python(item, depth + 1));
  return PyTuple_Check(object) ? io::Object::tuple(std::move(items)) : io::Object::list(std::move(items));
}

void bind_files(nb::module_& m) {
  m.def(
      "read_weights", [](const fs::path& path) { return named(read_any_weights(path)); }, kUnlocked);
  m.def("read_any", [](const fs::path& path) { return to_python(read_any(path)); });
  m.def(
      "write_safetensors",
      [](const fs::path& path, const Named& tensors) { io::write_safetensors(path, state_of(tensors)); }, kUnlocked);
  m.def("write_torch", [](const fs::path& path, nb::handle value) { io::write_torch(path, from_python(value)); });
}

}  // namespace kinema::python
