// Ops on nothing, which the kernels do not take. Internal.
#pragma once

#include "engine/autograd/record.h"

namespace kinema {

/// The result of an op whose sums have no terms, as on an empty batch: zeros, if it has elements at all. Each input
/// gets a gradient of zeros. The first input is defined.
inline Tensor empty_result(const char* op, const Dims& shape, DType dtype, std::initializer_list<Tensor> inputs) {
  return record(op, zeros(shape, dtype, inputs.begin()->device()), inputs, {},
                [count = static_cast<int>(inputs.size())](Backward& b) {
                  for (int input = 0; input < count; ++input) {
                    if (b.needs(input)) b.accumulator(input);
                  }
                });
}

}  // namespace kinema
