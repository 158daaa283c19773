// The base class of kinema.Tensor, and the ways to make, view and overwrite one.
#include <algorithm>
#include <unordered_set>

#include "engine/autograd/autograd.h"
#include "engine/autograd/node.h"
#include "engine/core/storage.h"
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

  bool is_weight() const { return resting != nullptr || (tensor.requires_grad() && is_leaf()); }

  /// With its node, even while it is frozen.
  Tensor unfrozen() const {
    Tensor result = tensor;
    if (resting != nullptr) result.attach(resting, 0);
    return result;
  }

  /// Keeps its place in its graph. `copy` is a vector with the elements of its storage from `start` on.
  void move_to(const Tensor& copy, int64_t start = 0) {
    Tensor moved = copy.as_strided(tensor.shape(), tensor.strides(), tensor.offset() - start);
    moved.attach(tensor.node(), tensor.output_index());
    tensor = moved;
  }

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
  /// `detach` starts a family, which views join. A write gives a gradient to one family, and its values to all.
  int64_t family = 0;
  /// How often a recorded write has changed it.
  int64_t writes = 0;
  /// It stands for memory that the engine holds, so it is never moved.
  bool is_pinned = false;
  /// A kinema._in_place.Copied, if this shows a copy that stands in for a view.
  nb::object viewed = nb::none();
  Handle *older, *newer = nullptr;
};

template <class Predicate>
std::vector<Handle*> movable_handles(Predicate is_wanted) {
  std::vector<Handle*> handles;
  for (Handle* handle = Handle::newest; handle != nullptr; handle = handle->older) {
    if (!handle->is_pinned && is_wanted(*handle)) handles.push_back(handle);
  }
  return handles;
}

std::vector<Handle*> handles_on(const Tensor& tensor) {
  return movable_handles([&](const Handle& handle) { return handle.tensor.storage() == tensor.storage(); });
}

/// They all show one storage.
void move_to_copy(const std::vector<Handle*>& handles) {
  if (handles.empty()) return;
  const Tensor copy = memory_of(handles[0]->tensor).clone();
  for (Handle* handle : handles) handle->move_to(copy);
}

/// The call policy of a function whose result may be a view of its first argument.
template <bool kDetaches>
struct Viewing {
  static void precall(PyObject**, size_t, nb::detail::cleanup_list*) {}
  static void postcall(PyObject** arguments, size_t, nb::handle result) {
    static int64_t families = 0;
    if (!result.is_valid() || unwrap(result) == nullptr || unwrap(arguments[0]) == nullptr) return;
    const Handle& source = *nb::inst_ptr<Handle>(arguments[0]);
    Handle& view = *nb::inst_ptr<Handle>(result);
    if (view.tensor.storage() != source.tensor.storage()) return;
    view.family = kDetaches ? ++families : source.family;
    view.viewed = source.viewed;
  }
};
constexpr nb::call_policy<Viewing<false>> kView;
constexpr nb::call_policy<Viewing<true>> kDetached;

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
  std::vector<Handle*> family, others;
  for (Handle* handle : handles_on(target.tensor)) {
    (handle->family == target.family ? family : others).push_back(handle);
    require(handle->family != target.family || !handle->is_leaf() || !handle->tensor.requires_grad(),
            "a leaf, or a view of one, can be changed in place only under no_grad");
    ++handle->writes;
  }
  // What a tensor was detached from may be held by the engine, as a weight is, and then could not follow a move.
  const bool stays = target.family != 0 || std::ranges::any_of(others, &Handle::is_weight);
  const Tensor fitted = value.to(target.tensor.device()).to(target.tensor.dtype()).expand(target.tensor.shape());
  if (family.size() == 1 && others.empty() && is_fresh && !stays) {
    target.tensor = fitted;
    return;
  }
  std::vector<Tensor> views;
  views.reserve(family.size());
  for (const Handle* handle : family) views.push_back(handle->tensor);
  const Tensor whole = stays ? memory_of(target.tensor) : memory_of(target.tensor).clone();
  views = after_write(views, target.tensor, fitted, whole);
  for (size_t i = 0; i < family.size(); ++i) family[i]->tensor = views[i];
  for (Handle* handle : others) handle->move_to(whole);
}

/// Moves the other tensors on its memory to a copy, unless that memory is a weight's and it is not that weight.
bool try_to_take_memory(const Handle& owner) {
  std::vector<Handle*> others = handles_on(owner.tensor);
  std::erase(others, &owner);
  if (!owner.is_weight() && std::ranges::any_of(others, &Handle::is_weight)) return false;
  move_to_copy(others);
  return true;
}

/// An optimiser writes its gradient buffer again, so the tensors that show these leaves' gradients move to copies.
void release_gradients(const std::vector<Handle*>& leaves) {
  std::vector<Tensor> gradients;
  std::unordered_set<const Storage*> buffers;
  for (const Handle* leaf : leaves) {
    const std::shared_ptr<Node> node = leaf->unfrozen().node();
    if (node != nullptr && node->has_gradient && node->gradient_is_given)
      buffers.insert(gradients.emplace_back(node->gradient).storage().get());
  }
  if (gradients.empty()) return;
  const auto kept =
      movable_handles([&](const Handle& handle) { return buffers.contains(handle.tensor.storage().get()); });
  for (const Tensor& gradient : gradients) {
    const int64_t start = gradient.offset(), length = gradient.numel();
    Tensor copy;
    for (Handle* handle : kept) {
      const int64_t at = handle->tensor.offset() - start;
      if (handle->tensor.storage() != gradient.storage() || at < 0 || at >= length) continue;
      if (!copy.defined()) copy = gradient.as_strided({length}, {1}, start).clone();
      handle->move_to(copy, start);
    }
  }
}

void clear_gradients(const std::vector<Handle*>& leaves) {
  release_gradients(leaves);
  for (const Handle* handle : leaves) {
    if (const Tensor leaf = handle->unfrozen(); leaf.requires_grad()) clear_gradient(leaf);
  }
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
      .def_prop_ro("_is_detached", [](const Handle& self) { return self.family != 0; })
      .def_prop_ro("_offset", [](const Handle& self) { return self.tensor.offset(); })
      .def_prop_ro("_storage",
                   [](const Handle& self) { return reinterpret_cast<uintptr_t>(self.tensor.storage().get()); })
      .def_prop_ro("_version",
                   [](const Handle& self) { return std::pair(self.writes, self.tensor.storage()->version()); })
      .def_rw("_is_pinned", &Handle::is_pinned)
      .def_rw("_viewed", &Handle::viewed, nb::for_setter(nb::arg("copied").none()))
      .def("data_ptr", [](const Handle& self) { return reinterpret_cast<uintptr_t>(self.tensor.raw_data()); });

  m.def("set_classes",
        [](nb::handle tensor, nb::handle size) { tensor_class = tensor.inc_ref(), size_class = size.inc_ref(); });
  m.def("replace", [](Handle& handle, const Tensor& tensor) { handle.tensor = tensor, handle.resting = nullptr; });
  m.def("overwrite", overwrite);
  m.def("shares_memory", [](const Tensor& a, const Tensor& b) { return a.storage() == b.storage(); });
  m.def("move_to_own_memory", &Handle::move_to_own_memory);
  m.def("move_all_to_copy", [](const Handle& x) { move_to_copy(handles_on(x.tensor)); });
  m.def("try_to_take_memory", try_to_take_memory);
  m.def("shows_weight", [](const Tensor& x) { return std::ranges::any_of(handles_on(x), &Handle::is_weight); });
  m.def("gradient_of", [](const Handle& x) {
    const Tensor leaf = x.unfrozen();
    return leaf.requires_grad() ? maybe(gradient_of(leaf)) : Maybe();
  });
  m.def("release_gradients", release_gradients);
  m.def("clear_gradients", clear_gradients);
}

void bind_views(nb::module_& m) {
  for (const auto& [name, view] :
       {std::pair{"reshape", &Tensor::reshape}, {"permute", &Tensor::permute}, {"expand", &Tensor::expand}}) {
    m.def(
        name, [view = view](const Tensor& x, const Dims& sizes) { return (x.*view)(sizes); }, kUnlocked, kView);
  }
  for (const auto& [name, view] :
       {std::pair{"flatten", &Tensor::flatten}, {"transpose", &Tensor::transpose}, {"movedim", &Tensor::movedim}}) {
    m.def(
        name, [view = view](const Tensor& x, int a, int b) { return (x.*view)(a, b); }, kUnlocked, kView);
  }
  m.def(
      "unflatten", [](const Tensor& x, int axis, const Dims& sizes) { return x.unflatten(axis, sizes); }, kView);
  m.def(
      "unsqueeze", [](const Tensor& x, int axis) { return x.unsqueeze(axis); }, kView);
  m.def(
      "squeeze", [](const Tensor& x, int axis) { return x.squeeze(axis); }, kView);
  m.def(
      "narrow", [](const Tensor& x, int axis, int64_t start, int64_t n) { return x.narrow(axis, start, n); }, kView);
  m.def(
      "select", [](const Tensor& x, int axis, int64_t index) { return x.select(axis, index); }, kView);
  m.def("every", every, kView);
  m.def("windows", windows, kView);
  m.def("diagonal", diagonal, kView);
  m.def(
      "detach", [](const Tensor& x) { return x.detach(); }, kDetached);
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
