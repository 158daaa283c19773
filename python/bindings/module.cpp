#include "engine/compiler/compiler.h"
#include "engine/ops/bounds.h"
#include "kernels/backend/backend.h"
#include "python/bindings/bindings.h"

namespace kinema::python {

StateDict state_of(const Named& tensors) {
  StateDict state;
  for (const auto& [name, tensor] : tensors) state.set(name, tensor);
  return state;
}

Held hold(nb::object object) {
  return {new nb::object(std::move(object)), [](nb::object* held) {
            const nb::gil_scoped_acquire locked;
            if (!locked.is_valid()) held->release();  // Python has ended
            delete held;
          }};
}

bool append_numbers(nb::handle source, Dims& numbers) {
  PyObject* object = source.ptr();
  if (source.is_none()) return true;
  if (PyTuple_Check(object) || PyList_Check(object) || PyRange_Check(object)) {
    for (const nb::handle item : source) {
      if (item.is_none() || !append_numbers(item, numbers)) return false;
    }
    return true;
  }
  const int64_t number = PyNumber_AsSsize_t(object, PyExc_OverflowError);
  if (number == -1 && PyErr_Occurred() != nullptr) return PyErr_Clear(), false;
  numbers.push_back(number);
  return true;
}

Tensor fused_if_large(const Tensor& input, const std::function<Tensor()>& op) {
  constexpr int64_t kLarge = 1 << 17;
  if (!input.defined() || input.numel() < kLarge || input.device() != Device::cpu()) return op();
  static thread_local Compiler compiled(Device::cpu());
  return compiled(op);
}

void SignalWatch::look() {
  // Taking the GIL from a busy thread costs 5 ms.
  constexpr std::chrono::milliseconds kInterval(100);
  if (std::chrono::steady_clock::now() - looked_ < kInterval) return;
  const nb::gil_scoped_acquire locked;
  if (locked.is_valid() && PyErr_CheckSignals() != 0) throw nb::python_error();
  looked_ = std::chrono::steady_clock::now();
}

}  // namespace kinema::python

NB_MODULE(_engine, m) {
  using namespace kinema;
  using namespace kinema::python;

  nb::set_leak_warnings(false);  // a tensor that another library still holds at exit is no fault
  m.attr("version") = KINEMA_VERSION;

  // The translator that was registered last is tried first.
  const nb::exception<Error> error(m, "Error", PyExc_RuntimeError);
  const nb::exception<InputError> input_error(m, "InputError", error);
  const nb::exception<OutOfMemory> out_of_memory(m, "OutOfMemoryError", input_error);
  const nb::exception<IndexError> index_error(m, "OutOfRangeError",
                                              nb::make_tuple(input_error, nb::handle(PyExc_IndexError)));

  m.def("cuda_device_count", cuda_device_count, kUnlocked);
  m.def(
      "synchronize", [](const std::string& device) { synchronize(device_named(device)); }, "device"_a = "auto",
      kUnlocked);
  m.def("get_num_threads", kernels::cpu_threads);
  m.def("set_num_threads", kernels::set_cpu_threads, "count"_a);

  for (const auto bind : {bind_tensor, bind_dlpack, bind_pointwise, bind_ops, bind_layers, bind_autograd, bind_training,
                          bind_files, bind_data, bind_measures, bind_recipe, bind_programs, bind_models})
    bind(m);
}
