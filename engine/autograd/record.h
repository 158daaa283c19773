// How an op joins the tape: it computes its output, then hands `record` its inputs, what it needs to keep, and its
// backward. There is no way to record an op without one.
#pragma once

#include <functional>

#include "engine/autograd/observer.h"

namespace kinema {

/// Where a kernel may put an input's gradient.
struct GradientSink {
  Tensor tensor;
  bool accumulate;  ///< `tensor` already holds a part of the gradient, which the kernel must add to

  /// For kernels that accumulate by taking their own output as an addend.
  Tensor addend() const { return accumulate ? tensor : Tensor(); }
};

/// What a backward function sees. Nothing that it does is recorded.
class Backward {
 public:
  /// The gradient of an output, with the output's type and any strides. Of several outputs, some may have none.
  virtual const Tensor& upstream(int output = 0) const = 0;
  virtual const Tensor& saved(int index) const = 0;

  virtual bool needs(int input) const = 0;
  virtual const Dims& shape(int input) const = 0;
  virtual DType dtype(int input) const = 0;

  /// Adds to an input's gradient, after summing over broadcast axes and converting. Ignored if it is not needed.
  virtual void give(int input, const Tensor& gradient) = 0;
  /// Dense memory of the input's shape with these strides and this type. Where it can be, it is the gradient so far, or
  /// a parameter's part of the optimiser's buffer, and no further pass is needed.
  virtual GradientSink sink(int input, const Dims& strides, DType dtype) = 0;
  /// The gradient so far, or zeros, for ops that add to only a part of it.
  virtual Tensor accumulator(int input) = 0;

 protected:
  ~Backward() = default;
};

/// It may capture numbers and shapes. Tensors go in `saved`, so that they are checked, freed and recomputed.
using BackwardFunction = std::function<void(Backward&)>;

/// Whether an op on these inputs will be recorded.
bool is_recorded(std::span<const Tensor> inputs);

void record_outputs(const char* op, std::span<Tensor> outputs, std::span<const Tensor> inputs,
                    std::initializer_list<Tensor> saved, BackwardFunction backward);

/// Returns `output`, attached to the tape if any input is. Inputs and saved tensors may be undefined.
template <std::invocable<Backward&> Function>
Tensor record(const char* op, Tensor output, std::initializer_list<Tensor> inputs, std::initializer_list<Tensor> saved,
              Function backward) {
  if (is_recorded(inputs) || current_observer() != nullptr)
    record_outputs(op, {&output, 1}, inputs, saved, std::move(backward));
  return output;
}

}  // namespace kinema
