// What the files of kinema._engine share. That module is private: python/kinema gives its functions PyTorch's forms.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <functional>

#include "engine/autograd/observer.h"
#include "engine/core/operand.h"
#include "engine/core/random.h"

namespace kinema::python {

namespace nb = nanobind;
using namespace nb::literals;

using Maybe = std::optional<Tensor>;
using Named = std::vector<StateDict::Entry>;
/// The seed and the step of a random draw, or nothing for those of the recipe's step.
using Clock = Dims;

/// While it lives, draws follow the clock.
class Drawing {
 public:
  Drawing(const Clock& clock, Device device) {
    if (!clock.empty()) scope_.emplace(clock[0], clock[1], device);
  }

 private:
  std::optional<RandomScope> scope_;
};

/// A Python object that C++ may let go of on any thread.
using Held = std::shared_ptr<nb::object>;
Held hold(nb::object object);

template <class Function>
using Table = std::initializer_list<std::pair<const char*, Function*>>;

/// `describe` runs a recipe on the device that has only shapes.
inline Device device_named(const std::string& name) { return name == "meta" ? Device::meta() : Device::parse(name); }
inline Tensor given(const Maybe& tensor) { return tensor.value_or(Tensor()); }
inline Maybe maybe(const Tensor& tensor) { return tensor.defined() ? Maybe(tensor) : std::nullopt; }
inline Named named(const StateDict& state) { return {state.begin(), state.end()}; }
StateDict state_of(const Named& tensors);

/// A new kinema.Tensor, or null with Python's error set.
nb::handle wrap(const Tensor& tensor) noexcept;
/// Null unless `object` is a tensor.
const Tensor* unwrap(nb::handle object) noexcept;

/// Adds a whole number, or those of a list, a tuple or a range, which may hold such lists. None adds nothing.
bool append_numbers(nb::handle source, Dims& numbers);

/// Runs a composed op under the step compiler if its input is so large that passes over memory cost more than tracing.
Tensor fused_if_large(const Tensor& input, const std::function<Tensor()>& op);

template <class... Others>
auto fused(Tensor (*op)(const Tensor&, Others...)) {
  return [op](const Tensor& x, Others... others) { return fused_if_large(x, [&] { return op(x, others...); }); };
}

/// Releases the GIL, and between ops lets Python's signal handlers run. What they raise ends the call.
class SignalWatch final : OpObserver {
 public:
  SignalWatch() = default;

 private:
  void forward(const char*, std::span<const Tensor>, const Tensor&) override { look(); }
  void backward(const char*, const Tensor&) override { look(); }
  void look();

  nb::gil_scoped_release released_;
  ObserverScope observing_{this};
  std::chrono::steady_clock::time_point looked_ = std::chrono::steady_clock::now();
};

/// For a call that runs a kernel or a few, and for one that runs a whole network.
constexpr nb::call_guard<nb::gil_scoped_release> kUnlocked;
constexpr nb::call_guard<SignalWatch> kInterruptible;

void bind_tensor(nb::module_& m);
void bind_dlpack(nb::module_& m);
void bind_pointwise(nb::module_& m);
void bind_ops(nb::module_& m);
void bind_layers(nb::module_& m);
void bind_autograd(nb::module_& m);
void bind_training(nb::module_& m);
void bind_files(nb::module_& m);
void bind_data(nb::module_& m);
void bind_measures(nb::module_& m);
void bind_recipe(nb::module_& m);
void bind_programs(nb::module_& m);
void bind_models(nb::module_& m);
void bind_rollout(nb::module_& m);

}  // namespace kinema::python

template <>
struct nanobind::detail::type_caster<kinema::Tensor> {
  NB_TYPE_CASTER(kinema::Tensor, const_name("kinema._tensor.Tensor"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    const kinema::Tensor* tensor = kinema::python::unwrap(source);
    if (tensor != nullptr) value = *tensor;
    return tensor != nullptr;
  }
  static handle from_cpp(const kinema::Tensor& tensor, rv_policy, cleanup_list*) noexcept {
    return kinema::python::wrap(tensor);
  }
};

template <>
struct nanobind::detail::type_caster<kinema::Dims> {
  NB_TYPE_CASTER(kinema::Dims, const_name("kinema._arguments.Sizes"))

  bool from_python(handle source, uint32_t, cleanup_list*) { return kinema::python::append_numbers(source, value); }
};

/// It takes only the numbers that a double holds with their kind. Python makes tensors of the others.
template <>
struct nanobind::detail::type_caster<kinema::Operand> {
  NB_TYPE_CASTER(kinema::Operand, const_name("kinema._tensor.Operand"))

  type_caster() : value(0) {}

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    if (const kinema::Tensor* tensor = kinema::python::unwrap(source)) return value = *tensor, true;
    if (PyFloat_CheckExact(source.ptr())) return value = PyFloat_AS_DOUBLE(source.ptr()), true;
    if (!PyLong_CheckExact(source.ptr())) return false;
    int overflow = 0;
    const int64_t number = PyLong_AsLongLongAndOverflow(source.ptr(), &overflow);
    value = number;
    return overflow == 0 && number >= -(int64_t{1} << 53) && number <= int64_t{1} << 53;
  }
};
