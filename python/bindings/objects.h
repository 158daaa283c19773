// Python's plain values as the engine's, and back.
#pragma once

#include "engine/io/object.h"
#include "python/bindings/bindings.h"

namespace kinema::python {

/// An instance of a class becomes the dict of its attributes.
nb::object to_python(const io::Object& value);
io::Object from_python(nb::handle value, int depth = 0);

}  // namespace kinema::python
