#include "engine/core/map.h"

#include <algorithm>

#include "engine/core/launch.h"
#include "engine/core/layout.h"
#include "engine/core/precision.h"

namespace kinema {
namespace {

int kind_of(DType dtype) { return is_floating(dtype) ? 2 : dtype == DType::boolean ? 0 : 1; }

DType compute_dtype(detail::MapFunction function, DType out, std::initializer_list<Operand> inputs) {
  DType widest = out;
  for (const Operand& input : inputs) {
    if (input.tensor.defined()) widest = promote(widest, input.tensor.dtype());
    if (!input.tensor.defined() && !input.is_integer && !is_floating(widest)) widest = DType::f64;
  }
  if (widest == DType::f64) return DType::f64;
  return is_floating(widest) || !function.integers ? DType::f32 : DType::i64;
}

/// Puts the axes in the first view's memory order, then merges neighbours that every view steps through evenly.
void simplify_axes(std::span<kernels::View*> views) {
  const Dims shape = views[0]->sizes;
  Dims sizes;
  std::array<Dims, 4> strides;
  for (int64_t axis : memory_order(shape, views[0]->strides)) {
    if (shape[axis] == 1) continue;
    bool merges = !sizes.empty();
    for (size_t i = 0; merges && i < views.size(); ++i)
      merges = strides[i][-1] == shape[axis] * views[i]->strides[axis];
    if (!merges) {
      sizes.push_back(1);
      for (Dims& each : strides) each.push_back(0);
    }
    sizes[-1] *= shape[axis];
    for (size_t i = 0; i < views.size(); ++i) strides[i][-1] = views[i]->strides[axis];
  }
  for (size_t i = 0; i < views.size(); ++i) {
    views[i]->sizes = sizes.empty() ? Dims{1} : sizes;
    views[i]->strides = sizes.empty() ? Dims{1} : strides[i];
  }
}

}  // namespace

DType result_dtype(std::initializer_list<Operand> inputs) {
  std::array<std::optional<DType>, 3> by_rank;  // tensors with axes, tensors without, numbers
  for (const Operand& input : inputs) {
    const bool is_tensor = input.tensor.defined();
    const DType dtype = is_tensor ? input.tensor.dtype() : input.is_integer ? DType::i64 : DType::f32;
    auto& slot = by_rank[!is_tensor ? 2 : input.tensor.rank() == 0 ? 1 : 0];
    slot = promote(slot.value_or(dtype), dtype);
  }
  std::optional<DType> result;
  for (const auto& dtype : by_rank) {
    if (dtype && (!result || kind_of(*dtype) > kind_of(*result))) result = dtype;
  }
  return *result;
}

void detail::map_into(MapFunction function, const Tensor& out, std::initializer_list<Operand> inputs,
                      std::string_view op) {
  if (out.numel() == 0) return;
  kernels::Pointwise call{function.id, compute_dtype(function, out.dtype(), inputs), out, {}, op};
  std::array<kernels::View*, 4> views{&call.out};
  size_t view_count = 1;
  kernels::Operand* operand = call.inputs.data();
  for (const Operand& input : inputs) {
    operand->value = input.number;
    if (const Tensor& tensor = input.tensor; tensor.defined()) {
      if (tensor.device() != out.device()) common_device("pointwise", {out, tensor});
      operand->view = tensor;
      operand->view.sizes = out.shape();
      operand->view.strides = broadcast_strides("pointwise", tensor, out.shape());
      views[view_count++] = &operand->view;
    }
    ++operand;
  }
  simplify_axes({views.data(), view_count});
  launch(out.device(), call);
}

Tensor detail::map(std::string_view op, MapFunction function, std::optional<DType> dtype,
                   std::initializer_list<Operand> inputs) {
  Dims shape;
  const Tensor* first = nullptr;
  for (const Operand& input : inputs) {
    if (!input.tensor.defined()) continue;
    if (first == nullptr) first = &input.tensor;
    if (input.tensor.device() != first->device()) common_device(op, {*first, input.tensor});
    shape = broadcast_shapes(op, shape, input.tensor.shape());
  }
  require(first != nullptr, op, ": at least one argument must be a tensor");

  const auto* model = std::find_if(inputs.begin(), inputs.end(), [&](const Operand& input) {
    const Dims& strides = input.tensor.strides();
    return input.tensor.defined() && input.tensor.shape() == shape &&
           std::count(strides.begin(), strides.end(), 0) == 0;
  });
  const Dims strides = model != inputs.end() ? strides_in_order(shape, memory_order(shape, model->tensor.strides()))
                                             : contiguous_strides(shape);
  if (!dtype) {
    dtype = result_dtype(inputs);
    if (!function.integers && !is_floating(*dtype)) dtype = DType::f32;
  }
  Tensor out = empty_strided(shape, strides, *dtype, first->device());
  map_into(function, out, inputs, op);
  return out;
}

}  // namespace kinema
