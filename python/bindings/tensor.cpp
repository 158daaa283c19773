// The base class of kinema.Tensor, and the ways to make, view and overwrite one.
#include "engine/autograd/autograd.h"
#include "engine/autograd/node.h"
#include "engine/ops/index.h"
#include "engine/ops/order.h"
#include "engine/ops/rearrange.h"
#include "python/bindings/bindings.h"
#include "python/bindings/writes.h"

namespace kinema::python {
namespace {

/// Python's tensors are all in one list, which the GIL guards, so that a recorded write finds those that it changes.
struct Handle {
  static inline Handle* newest = nullptr;

  explicit Handle(Tensor value) : tensor(std::move(value)), older(std::exchange(newest, this)) {
    if (older != nullptr) older->newer = this;
  }
  ~Handle() {
    (newer != nullptr ? newer->older : newest) = older;
    if (older != nullptr) older->newer = newer;
  }
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  bool is_leaf() const { return !tensor.requires_grad() || tensor.node()->is_leaf; }

  void set_requires_grad(bool wanted) {
    if (wanted == tensor.requires_grad()) return;
    require(is_leaf(), "requires_grad: ", tensor, " is the result of an op, so it stays in its graph. Use detach()");
    if (!wanted) {
      resting = tensor.node();
      resting->is_frozen = true;  // for a shipped network, whose layers hold the leaf too
      tensor = tensor.detach();
    } else if (resting != nullptr) {
      resting->is_frozen = false;
      tensor.attach(std::exchange(resting, nullptr), 0);
    } else {
      tensor = leaf(tensor);
    }
  }

  /// The same leaf, with a copy of its elements that nothing else sees.
  void move_to_own_memory() {
    Tensor copy = tensor.detach().clone();
    copy.attach(tensor.node(), tensor.output_index());
    tensor = copy;
  }

  Tensor tensor;
  /// The leaf of a frozen parameter, by which its optimiser will know it again.
  std::shared_ptr<Node> resting;
  Handle *older, *newer = nullptr;
};

/// kinema.Tensor, which derives from Handle's class.
nb::handle tensor_class;
/// kinema.Size, which derives from tuple.
nb::handle size_class;

using Tuple = nb::typed<nb::tuple, int, nb::ellipsis>;

Tuple tuple_of(const Dims& values) {
  auto tuple =
      nb::steal<nb::tuple>(PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(size_class.ptr()), values.size()));
  if (!tuple.is_valid()) throw nb::python_error();
  for (int i = 0; i < values.size(); ++i) PyTuple_SET_ITEM(tuple.ptr(), i, PyLong_FromLongLong(values[i]));
  return tuple;
}

/// The recorded form of target.copy_(value), which every tensor on that memory sees. With `is_fresh`, nothing else
/// shows the value's memory.
void overwrite(Handle& target, const Tensor& value, bool is_fresh) {
  std::vector<Handle*> handles;
  for (Handle* handle = Handle::newest; handle != nullptr; handle = handle->older) {
    if (handle->tensor.storage() != target.tensor.storage()) continue;
    require(!handle->is_leaf() || !handle->tensor.requires_grad(),
            "a leaf, or a view of one, can be changed in place only under no_grad");
    handles.push_back(handle);
  }
  const Tensor fitted = value.to(target.tensor.device()).to(target.tensor.dtype()).expand(target.tensor.shape());
  if (handles.size() == 1 && is_fresh) {
    target.tensor = fitted;
    return;
  }
  std::vector<Tensor> views;
  views.reserve(handles.size());
  for (const Handle* handle : handles) views.push_back(handle->tensor);
  views = after_write(views, target.tensor, fitted);
  for (size_t i = 0; i < handles.size(); ++i) handles[i]->tensor = views[i];
}

void bind_class(nb::module_& m) {
  nb::enum_<DType>(m, "DType")
      .value("float32", DType::f32)
      .value("bfloat16", DType::bf16)
      .value("float16", DType::f16)
      .value("float64", DType::f64)
      .value("int64", DType::i64)
      .value("int32", DType::i32)
      .value("uint8", DType::u8)
      .value("bool", DType::boolean)
      .def_prop_ro("is_floating_point", [](DType dtype) { return is_floating(dtype); });

  nb::class_<Handle>(m, "TensorBase")
      .def(
          "__init__", [](Handle* self, const Tensor& tensor) { new (self) Handle(tensor); }, "tensor"_a)
      .def_prop_ro("shape", [](const Handle& self) { return tuple_of(self.tensor.shape()); })
      .def_prop_ro("ndim", [](const Handle& self) { return self.tensor.rank(); })
      .def_prop_ro("dtype", [](const Handle& self) { return self.tensor.dtype(); })
      .def_prop_ro("_device", [](const Handle& self) { return to_string(self.tensor.device()); })
      .def_prop_ro("is_leaf", &Handle::is_leaf)
      .def_prop_rw(
          "requires_grad", [](const Handle& self) { return self.tensor.requires_grad(); }, &Handle::set_requires_grad)
      .def("numel", [](const Handle& self) { return self.tensor.numel(); })
      .def_prop_ro("_strides", [](const Handle& self) { return tuple_of(self.tensor.strides()); })
      .def("_is_contiguous", [](const Handle& self) { return self.tensor.is_contiguous(); })
      .def("data_ptr", [](const Handle& self) { return reinterpret_cast<uintptr_t>(self.tensor.raw_data()); });

  m.def("set_classes",
        [](nb::handle tensor, nb::handle size) { tensor_class = tensor.inc_ref(), size_class = size.inc_ref(); });
  m.def("replace", [](Handle& handle, const Tensor& tensor) { handle.tensor = tensor, handle.resting = nullptr; });
  m.def("overwrite", overwrite);
  m.def("shares_memory", [](const Tensor& a, const Tensor& b) { return a.storage() == b.storage(); });
  m.def("move_to_own_memory", &Handle::move_to_own_memory);
}

void bind_views(nb::module_& m) {
  for (const auto& [name, view] :
       {std::pair{"reshape", &Tensor::reshape}, {"permute", &Tensor::permute}, {"expand", &Tensor::expand}}) {
    m.def(
        name, [view = view](const Tensor& x, const Dims& sizes) { return (x.*view)(sizes); }, kUnlocked);
  }
  for (const auto& [name, view] :
       {std::pair{"flatten", &Tensor::flatten}, {"transpose", &Tensor::transpose}, {"movedim", &Tensor::movedim}}) {
    m.def(
        name, [view = view](const Tensor& x, int a, int b) { return (x.*view)(a, b); }, kUnlocked);
  }
  m.def("unflatten", [](const Tensor& x, int axis, const Dims& sizes) { return x.unflatten(axis, sizes); });
  m.def("unsqueeze", [](const Tensor& x, int axis) { return x.unsqueeze(axis); });
  m.def("squeeze", [](const Tensor& x, int axis) { return x.squeeze(axis); });
  m.def("narrow", [](const Tensor& x, int axis, int64_t start, int64_t n) { return x.narrow(axis, start, n); });
  m.def("select", [](const Tensor& x, int axis, int64_t index) { return x.select(axis, index); });
  m.def("every", every);
  m.def("windows", windows);
  m.def("diagonal", diagonal);
  m.def("detach", [](const Tensor& x) { return x.detach(); });
}

}  // namespace

nb::handle wrap(const Tensor& tensor) noexcept {
  if (!tensor.defined()) return nb::none().release();
  try {
    nb::object object = nb::inst_alloc(tensor_class);
    new (nb::inst_ptr<Handle>(object)) Handle(tensor);
    nb::inst_mark_ready(object);
    return object.release();
  } catch (nb::python_error& error) {
    error.restore();
    return {};
  }
}

const Tensor* unwrap(nb::handle object) noexcept {
  const bool is_tensor = PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(tensor_class.ptr())) != 0;
  return is_tensor && nb::inst_ready(object) ? &nb::inst_ptr<Handle>(object)->tensor : nullptr;
}

void bind_tensor(nb::module_& m) {
  bind_class(m);
  bind_views(m);

  m.def(
      "empty",
      [](const Dims& shape, DType dtype, const std::string& device) {
        return empty(shape, dtype, device_named(device));
      },
      kUnlocked);
  m.def(
      "arange", [](int64_t count, const std::string& device) { return iota(count, device_named(device)); }, kUnlocked);
  m.def(
      "to_dtype", [](const Tensor& x, DType dtype) { return x.to(dtype); }, kUnlocked);
  m.def(
      "to_device", [](const Tensor& x, const std::string& device) { return x.to(device_named(device)); }, kUnlocked);
  m.def(
      "contiguous", [](const Tensor& x) { return x.contiguous(); }, kUnlocked);
  m.def(
      "clone", [](const Tensor& x) { return x.clone(); }, kUnlocked);
  m.def(
      "copy_", [](const Tensor& x, const Tensor& source) { x.copy_(source); }, kUnlocked);
  m.def(
      "fill_", [](const Tensor& x, double value) { x.fill_(value); }, kUnlocked);
  m.def(
      "add_", [](const Tensor& x, const Tensor& other) { x.add_(other); }, kUnlocked);
  m.def(
      "empty_like", [](const Tensor& x, DType dtype) { return empty_like(x, dtype); }, kUnlocked);
  m.def("index_copy_", index_copy_, kUnlocked);
}

}  // namespace kinema::python
