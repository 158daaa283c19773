// Calling Python from the engine's threads, and Python's data sets as the engine's.
#pragma once

#include "data/dataset.h"
#include "python/bindings/bindings.h"

namespace kinema::python {

/// Throws the exception as the engine's own: an InputError stays one, and any other brings its traceback.
[[noreturn]] void rethrow(const nb::python_error& error);

/// Runs `work` with the GIL, from any thread.
template <class Work>
auto in_python(const Work& work) {
  const nb::gil_scoped_acquire locked;
  require<Error>(locked.is_valid(), "Python has ended");
  try {
    return work();
  } catch (const nb::python_error& error) {
    rethrow(error);
  }
}

/// `items` is a kinema.data._Items.
std::shared_ptr<const data::Dataset> dataset_of(nb::object items);

const char* name_of(data::Split split);
data::Split split_named(const std::string& name);

}  // namespace kinema::python
