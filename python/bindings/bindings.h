// What the files of kinema._engine share. That module is private: python/kinema gives its functions PyTorch's forms.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <chrono>

#include "engine/autograd/observer.h"
#include "engine/core/state_dict.h"

namespace kinema::python {

namespace nb = nanobind;
using namespace nb::literals;

using Sizes = std::vector<int64_t>;
using Maybe = std::optional<Tensor>;
using Named = std::vector<StateDict::Entry>;
/// The seed and the step of a random draw.
using Clock = std::pair<int64_t, int64_t>;

inline Dims dims(const Sizes& sizes) { return {sizes.data(), sizes.data() + sizes.size()}; }
inline Tensor given(const Maybe& tensor) { return tensor.value_or(Tensor()); }
inline Maybe maybe(const Tensor& tensor) { return tensor.defined() ? Maybe(tensor) : std::nullopt; }
inline Named named(const StateDict& state) { return {state.begin(), state.end()}; }
StateDict state_of(const Named& tensors);

/// A new kinema.Tensor, or null with Python's error set.
nb::handle wrap(const Tensor& tensor) noexcept;
/// Null unless `object` is a tensor.
const Tensor* unwrap(nb::handle object) noexcept;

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
void bind_ops(nb::module_& m);
void bind_layers(nb::module_& m);
void bind_training(nb::module_& m);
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
