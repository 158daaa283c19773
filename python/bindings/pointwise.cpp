// Pointwise ops.
#include "engine/ops/pointwise.h"

#include "engine/autograd/autograd.h"
#include "engine/core/layout.h"
#include "engine/core/map.h"
#include "engine/core/storage.h"
#include "engine/ops/math.h"
#include "python/bindings/bindings.h"

namespace kinema::python {
namespace {

using Unary = Tensor(const Tensor&);
using Binary = Tensor(const Operand&, const Operand&);

/// As in PyTorch, a single number on the CPU may meet a tensor on any device.
Operand beside(const Operand& x, const Operand& other) {
  const bool follows = x.tensor.defined() && x.tensor.rank() == 0 && x.tensor.device() == Device::cpu();
  return follows && other.tensor.defined() ? x.tensor.to(other.tensor.device()) : x;
}

/// x = F(x, other) in one pass, if that is all that there is to do. Says whether it was.
template <class F>
bool combine_in_place(const Tensor& x, const Operand& other) {
  const Tensor& y = other.tensor;
  const bool is_plain = !y.defined() || (!y.requires_grad() && y.storage() != x.storage() && y.device() == x.device() &&
                                         (y.rank() == 0 || y.shape() == x.shape()));
  if (!is_plain || (x.requires_grad() && grad_enabled()) || !is_floating(x.dtype()) || !is_dense(x)) return false;
  x.storage()->mark_changed();
  map_into<F>("in_place", x, x, other);
  return true;
}

void bind_unary(nb::module_& m) {
  // clang-format off
  const Table<Unary> simple{
      {"neg", operator-}, {"abs", abs}, {"floor", floor}, {"exp", exp}, {"log", log}, {"sqrt", sqrt}, {"sin", sin},
      {"cos", cos}, {"relu", relu}, {"tanh", tanh}, {"silu", silu}, {"gelu", gelu}, {"gelu_tanh", gelu_tanh},
      {"mish", mish}, {"sigmoid", sigmoid}, {"isfinite", isfinite}, {"log1p", log1p}, {"expm1", expm1}, {"erf", erf},
      {"erfinv", erfinv}, {"asin", asin}, {"acos", acos}, {"atan", atan}, {"sinh", sinh}, {"cosh", cosh},
      {"asinh", asinh}, {"acosh", acosh}, {"atanh", atanh}, {"round", round}, {"logical_not", logical_not}};
  const Table<Unary> composed{
      {"rsqrt", rsqrt}, {"log2", log2}, {"log10", log10}, {"tan", tan}, {"sign", sign}, {"ceil", ceil},
      {"trunc", trunc}, {"hardsigmoid", hardsigmoid}, {"hardswish", hardswish}, {"sinc", sinc}};
  // clang-format on
  for (const auto& [name, op] : simple) m.def(name, op, kUnlocked);
  for (const auto& [name, op] : composed) m.def(name, fused(op), kUnlocked);
  m.def("clamp", clamp, kUnlocked);
  m.def("leaky_relu", leaky_relu, kUnlocked);
  m.def("softplus", fused(softplus), kUnlocked);
  m.def("elu", fused(elu), kUnlocked);
  m.def("hardtanh", hardtanh, kUnlocked);
  m.def("prelu", fused(prelu), kUnlocked);
  m.def("glu", fused(glu), kUnlocked);
  m.def("logit", fused(logit), "p"_a, "margin"_a.none(), kUnlocked);
  m.def("nan_to_num", fused(nan_to_num), "x"_a, "nan"_a, "above"_a.none(), "below"_a.none(), kUnlocked);
}

void bind_binary(nb::module_& m) {
  // clang-format off
  const Table<Binary> simple{
      {"add", operator+}, {"sub", operator-}, {"mul", operator*}, {"div", operator/}, {"pow", power},
      {"lt", operator<}, {"le", operator<=}, {"gt", operator>}, {"ge", operator>=}, {"eq", equal}, {"atan2", atan2},
      {"hypot", hypot}, {"fmod", fmod}, {"bitwise_and", bitwise_and}, {"bitwise_or", bitwise_or},
      {"bitwise_xor", bitwise_xor}, {"ne", not_equal}};
  const Table<Binary> composed{
      {"maximum", maximum}, {"minimum", minimum}, {"xlogy", xlogy}, {"remainder", remainder},
      {"floor_divide", floor_divide}, {"trunc_divide", trunc_divide}};
  // clang-format on
  for (const auto& [name, op] : simple) {
    m.def(
        name, [op = op](const Operand& a, const Operand& b) { return op(beside(a, b), beside(b, a)); }, kUnlocked);
  }
  for (const auto& [name, op] : composed) {
    const auto run = [op = op](const Operand& a, const Operand& b) {
      return fused_if_large(a.tensor, [&] { return op(beside(a, b), beside(b, a)); });
    };
    m.def(name, run, kUnlocked);
  }
  m.def("logaddexp", fused(logaddexp), kUnlocked);
  m.def("isclose", isclose, kUnlocked);
}

}  // namespace

void bind_pointwise(nb::module_& m) {
  bind_unary(m);
  bind_binary(m);
  const Table<bool(const Tensor&, const Operand&)> in_place{{"try_add_", combine_in_place<fn::Add>},
                                                            {"try_sub_", combine_in_place<fn::Subtract>},
                                                            {"try_mul_", combine_in_place<fn::Multiply>},
                                                            {"try_div_", combine_in_place<fn::Divide>}};
  for (const auto& [name, op] : in_place) m.def(name, op, kUnlocked);
  m.def("lerp", lerp, kUnlocked);
  m.def(
      "where",
      [](const Tensor& mask, const Operand& a, const Operand& b) {
        return where(mask, beside(a, mask), beside(b, mask));
      },
      kUnlocked);
  m.def("result_dtype", [](const Operand& a, const Operand& b) { return result_dtype({a, b}); });
  m.def("straight_through", straight_through, kUnlocked);
}

}  // namespace kinema::python
