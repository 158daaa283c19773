// Pointwise ops, reductions, indexing and random numbers.
#include "engine/ops/ops.h"

#include <nanobind/stl/variant.h>

#include "engine/core/map.h"
#include "engine/core/random.h"
#include "python/bindings/bindings.h"

namespace kinema::python {
namespace {

using Value = std::variant<Tensor, int64_t, double>;

Operand operand(const Value& value) {
  return std::visit([](const auto& held) { return Operand(held); }, value);
}

template <class Function>
using Table = std::initializer_list<std::pair<const char*, Function*>>;

void bind_pointwise(nb::module_& m) {
  const Table<Tensor(const Tensor&)> unary{{"neg", operator- },
                                            {"abs", abs},
                                            {"floor", floor},
                                            {"exp", exp},
                                            {"log", log},
                                            {"sqrt", sqrt},
                                            {"sin", sin},
                                            {"cos", cos},
                                            {"relu", relu},
                                            {"tanh", tanh},
                                            {"silu", silu},
                                            {"gelu", gelu},
                                            {"gelu_tanh", gelu_tanh},
                                            {"mish", mish},
                                            {"sigmoid", sigmoid},
                                            {"isfinite", isfinite}};
  for (const auto& [name, op] : unary) m.def(name, op, kUnlocked);

  const Table<Tensor(const Operand&, const Operand&)> binary{
      {"add", operator+ },
       {"sub", operator- },
        {"mul", operator* }, {"div", operator/ }, {"pow", pow}, {"lt", operator<}, {"le", operator<= }, {"eq", equal}};
  for (const auto& [name, op] : binary) {
    m.def(
        name, [op = op](const Value& a, const Value& b) { return op(operand(a), operand(b)); }, kUnlocked);
  }

  m.def(
      "lerp", [](const Tensor& a, const Tensor& b, const Value& weight) { return lerp(a, b, operand(weight)); },
      kUnlocked);
  m.def(
      "where", [](const Tensor& mask, const Value& a, const Value& b) { return where(mask, operand(a), operand(b)); },
      kUnlocked);
  m.def("result_dtype", [](const Value& a, const Value& b) { return result_dtype({operand(a), operand(b)}); });
  m.def("clamp", clamp, kUnlocked);
  m.def("leaky_relu", leaky_relu, kUnlocked);
  m.def("straight_through", straight_through, kUnlocked);
}

void bind_reductions(nb::module_& m) {
  const Table<Tensor(const Tensor&, const Dims&, bool)> over_axes{
      {"sum", sum}, {"mean", mean}, {"amax", amax}, {"amin", amin}};
  for (const auto& [name, op] : over_axes) {
    m.def(
        name, [op = op](const Tensor& x, const Sizes& axes, bool keepdim) { return op(x, dims(axes), keepdim); },
        kUnlocked);
  }
  const Table<Tensor(const Tensor&, int, bool)> over_one{
      {"argmax", argmax}, {"argmin", argmin}, {"logsumexp", logsumexp}};
  for (const auto& [name, op] : over_one) m.def(name, op, kUnlocked);
  m.def("softmax", softmax, kUnlocked);
}

}  // namespace

void bind_ops(nb::module_& m) {
  bind_pointwise(m);
  bind_reductions(m);
  m.def("cat", cat, kUnlocked);
  m.def("index_select", index_select, kUnlocked);
  m.def(
      "segment_sum",
      [](const Tensor& x, const Tensor& index, int64_t rows) { return segment_sum(x, index, rows).sums; }, kUnlocked);
  m.def("matmul", matmul, kUnlocked);

  const Table<Tensor(const std::string&, const Dims&, Per)> draws{{"uniform", random_uniform},
                                                                  {"normal", random_normal}};
  for (const auto& [name, draw] : draws) {
    m.def(
        name,
        [draw = draw](const Sizes& shape, const std::string& device, Clock clock) {
          const RandomScope scope(clock.first, clock.second, Device::parse(device));
          return draw("draw", dims(shape), Per::batch);
        },
        kUnlocked);
  }
}

}  // namespace kinema::python
