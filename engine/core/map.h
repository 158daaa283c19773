// Applying a function of kernels/pointwise/functions.inc to tensors, without recording it.
#pragma once

#include <optional>

#include "engine/core/operand.h"
#include "kernels/pointwise/pointwise.h"

namespace kinema {

namespace fn = kernels::fn;

namespace detail {

struct MapFunction {
  int id;
  bool integers;
};

template <class F, class... Operands>
constexpr MapFunction map_function() {
  static_assert(F::kArity == sizeof...(Operands));
  return {fn::Functions::index_of<F>(), F::kIntegers};
}

void map_into(MapFunction function, const Tensor& out, std::initializer_list<Operand> inputs, std::string_view op);
Tensor map(std::string_view op, MapFunction function, std::optional<DType> dtype,
           std::initializer_list<Operand> inputs);

}  // namespace detail

/// out = F(inputs...), with the inputs broadcast to out's shape.
template <class F, class... Operands>
void map_into(std::string_view op, const Tensor& out, const Operands&... inputs) {
  detail::map_into(detail::map_function<F, Operands...>(), out, {inputs...}, op);
}

/// F(inputs...), with PyTorch's broadcasting and promotion, laid out like the first input that has the full shape.
template <class F, class... Operands>
Tensor map(std::string_view op, const Operands&... inputs) {
  return detail::map(op, detail::map_function<F, Operands...>(), std::nullopt, {inputs...});
}

/// The same, with the result's type given.
template <class F, class... Operands>
Tensor map_as(std::string_view op, DType dtype, const Operands&... inputs) {
  return detail::map(op, detail::map_function<F, Operands...>(), dtype, {inputs...});
}

/// The type of a pointwise result: tensors with axes outrank those without, and those outrank numbers, unless the
/// lower rank is of a higher kind (bool, integer, floating).
DType result_dtype(std::initializer_list<Operand> inputs);

}  // namespace kinema
