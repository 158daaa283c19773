// The base class of kinema.Tensor, and the ways to make, view and overwrite one.
#include "engine/autograd/autograd.h"
#include "engine/autograd/node.h"
#include "engine/ops/index.h"
#include "python/bindings/bindings.h"

namespace kinema::python {
namespace {

struct Handle {
  bool is_leaf() const { return !tensor.requires_grad() || tensor.node()->is_leaf; }

  void set_requires_grad(bool wanted) {
    if (wanted == tensor.requires_grad()) return;
    require(is_leaf(), "requires_grad: ", tensor, " is the result of an op, so it stays in its graph. Use detach()");
    if (!wanted) {
      resting = tensor.node();
      tensor = tensor.detach();
    } else if (resting != nullptr) {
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
};

/// kinema.Tensor, which derives from Handle's class.
nb::handle tensor_class;

using Tuple = nb::typed<nb::tuple, int, nb::ellipsis>;

Tuple tuple_of(const Dims& values) { return nb::tuple(nb::cast(Sizes(values.begin(), values.end()))); }

/// Every `step`-th entry of an axis, as a view.
Tensor every(const Tensor& x, int axis, int64_t step) {
  require(step > 0, "a slice's step must be positive, got ", step);
  if (step == 1 || x.size(axis) <= 1) return x;
  step = std::min(step, x.size(axis));
  const auto thinned = [axis, step](const Tensor& t) {
    return t.as_strided(t.shape().with(axis, ceil_div(t.size(axis), step)),
                        t.strides().with(axis, t.stride(axis) * step), t.offset());
  };
  return record("every", thinned(x), {x}, {}, [thinned](Backward& b) { thinned(b.accumulator(0)).add_(b.upstream()); });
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
      .value("bool", DType::boolean);

  nb::class_<Handle>(m, "TensorBase")
      .def(
          "__init__", [](Handle* self, const Tensor& tensor) { new (self) Handle{tensor}; }, "tensor"_a)
      .def_prop_ro("shape", [](const Handle& self) { return tuple_of(self.tensor.shape()); })
      .def_prop_ro("ndim", [](const Handle& self) { return self.tensor.rank(); })
      .def_prop_ro("dtype", [](const Handle& self) { return self.tensor.dtype(); })
      .def_prop_ro("device", [](const Handle& self) { return to_string(self.tensor.device()); })
      .def_prop_ro("is_leaf", &Handle::is_leaf)
      .def_prop_rw(
          "requires_grad", [](const Handle& self) { return self.tensor.requires_grad(); }, &Handle::set_requires_grad)
      .def("numel", [](const Handle& self) { return self.tensor.numel(); })
      .def("stride", [](const Handle& self) { return tuple_of(self.tensor.strides()); })
      .def("is_contiguous", [](const Handle& self) { return self.tensor.is_contiguous(); })
      .def("data_ptr", [](const Handle& self) { return reinterpret_cast<uintptr_t>(self.tensor.raw_data()); });

  m.def(
      "set_tensor_class", [](nb::handle derived) { tensor_class = derived.inc_ref(); }, "derived"_a);
  m.def(
      "replace", [](Handle& handle, const Tensor& tensor) { handle = {tensor}; }, "handle"_a, "tensor"_a);
  m.def("move_to_own_memory", &Handle::move_to_own_memory);
}

void bind_views(nb::module_& m) {
  for (const auto& [name, view] :
       {std::pair{"reshape", &Tensor::reshape}, {"permute", &Tensor::permute}, {"expand", &Tensor::expand}}) {
    m.def(
        name, [view = view](const Tensor& x, const Sizes& sizes) { return (x.*view)(dims(sizes)); }, kUnlocked);
  }
  for (const auto& [name, view] :
       {std::pair{"flatten", &Tensor::flatten}, {"transpose", &Tensor::transpose}, {"movedim", &Tensor::movedim}}) {
    m.def(
        name, [view = view](const Tensor& x, int a, int b) { return (x.*view)(a, b); }, kUnlocked);
  }
  m.def("unflatten", [](const Tensor& x, int axis, const Sizes& sizes) { return x.unflatten(axis, dims(sizes)); });
  m.def("unsqueeze", [](const Tensor& x, int axis) { return x.unsqueeze(axis); });
  m.def("squeeze", [](const Tensor& x, int axis) { return x.squeeze(axis); });
  m.def("narrow", [](const Tensor& x, int axis, int64_t start, int64_t n) { return x.narrow(axis, start, n); });
  m.def("every", every);
  m.def("detach", [](const Tensor& x) { return x.detach(); });
}

}  // namespace

nb::handle wrap(const Tensor& tensor) noexcept {
  if (!tensor.defined()) return nb::none().release();
  try {
    nb::object object = nb::inst_alloc(tensor_class);
    new (nb::inst_ptr<Handle>(object)) Handle{tensor};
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
      [](const Sizes& shape, DType dtype, const std::string& device) {
        return empty(dims(shape), dtype, Device::parse(device));
      },
      kUnlocked);
  m.def(
      "arange", [](int64_t count, const std::string& device) { return arange(count, Device::parse(device)); },
      kUnlocked);
  m.def(
      "to_dtype", [](const Tensor& x, DType dtype) { return x.to(dtype); }, kUnlocked);
  m.def(
      "to_device", [](const Tensor& x, const std::string& device) { return x.to(Device::parse(device)); }, kUnlocked);
  m.def(
      "contiguous", [](const Tensor& x) { return x.contiguous(); }, kUnlocked);
  m.def(
      "clone", [](const Tensor& x) { return x.clone(); }, kUnlocked);
  m.def(
      "copy_", [](const Tensor& x, const Tensor& source) { x.copy_(source); }, kUnlocked);
  m.def(
      "fill_", [](const Tensor& x, double value) { x.fill_(value); }, kUnlocked);
  m.def("index_copy_", index_copy_, kUnlocked);
}

}  // namespace kinema::python
