// Checks for NaN and infinities. They wait for the device, so they have no place in a step.
#pragma once

#include "engine/core/state_dict.h"

namespace kinema {

/// A network has made a value that is not finite, from inputs and weights that are.
class NotFinite : public Error {
 public:
  using Error::Error;
};

/// "NaN in row 3" or "an infinity", for the first such element; empty if there is none.
std::string first_not_finite(const Tensor& x);

/// Returns `x`, or fails with a message that begins with `what`.
template <class E = InputError>
const Tensor& require_finite(const Tensor& x, const std::string& what) {
  const std::string fault = first_not_finite(x);
  require<E>(fault.empty(), what, " holds ", fault);
  return x;
}

template <class E = InputError>
void require_finite(const StateDict& tensors, const std::string& source) {
  for (const auto& [name, tensor] : tensors) require_finite<E>(tensor, concat(source, ": ", name));
}

}  // namespace kinema
