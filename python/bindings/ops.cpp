// Reductions, rearrangements, products and random numbers.
#include "engine/ops/ops.h"

#include <nanobind/stl/tuple.h>

#include "engine/ops/algebra.h"
#include "engine/ops/bounds.h"
#include "engine/ops/draws.h"
#include "engine/ops/gather.h"
#include "engine/ops/one_pass.h"
#include "engine/ops/order.h"
#include "engine/ops/rearrange.h"
#include "engine/ops/select.h"
#include "engine/ops/statistics.h"
#include "python/bindings/bindings.h"

namespace kinema::python {
namespace {

/// Binds an op that picks entries, which then gives their values and their positions.
template <class... Arguments>
void bind_picking(nb::module_& m, const char* name, Picked (*op)(Arguments...)) {
  const auto run = [op](Arguments... arguments) {
    const auto [values, indices] = op(arguments...);
    return std::pair(values, indices);
  };
  m.def(name, run, kUnlocked);
}

void bind_reductions(nb::module_& m) {
  const Table<Tensor(const Tensor&, const Dims&, bool)> over_axes{{"sum", sum},   {"mean", mean}, {"amax", amax},
                                                                  {"amin", amin}, {"any", any},   {"all", all}};
  for (const auto& [name, op] : over_axes) m.def(name, op, "x"_a, "axes"_a.none(), "keepdim"_a, kUnlocked);
  const Table<Tensor(const Tensor&, int, bool)> over_one{{"argmax", argmax}, {"argmin", argmin}, {"prod", prod}};
  for (const auto& [name, op] : over_one) m.def(name, op, kUnlocked);
  m.def("logsumexp", fused(logsumexp), kUnlocked);
  m.def("softmax", fused(softmax_in_one_pass), kUnlocked);
  m.def("log_softmax", fused(log_softmax), kUnlocked);
  m.def("variance", variance, kUnlocked);
  m.def("deviation", deviation, kUnlocked);
  m.def("vector_norm", vector_norm, kUnlocked);
  m.def("normalize", normalize, kUnlocked);
  m.def("cosine_similarity", cosine_similarity, kUnlocked);
  m.def("cumsum", cumsum, kUnlocked);
  m.def("cumprod", cumprod, kUnlocked);
  m.def("argsort", argsort, kUnlocked);
  m.def("searchsorted", searchsorted, kUnlocked);
  m.def("diff", diff, kUnlocked);
  m.def("quantile", quantile, kUnlocked);
  bind_picking(m, "sort", sort);
  bind_picking(m, "topk", topk);
  bind_picking(m, "max_along", max_along);
  bind_picking(m, "min_along", min_along);
  bind_picking(m, "median", median);
}

void bind_rearrangements(nb::module_& m) {
  nb::enum_<Border>(m, "Border")
      .value("constant", Border::constant)
      .value("reflect", Border::reflect)
      .value("replicate", Border::replicate)
      .value("circular", Border::circular);
  m.def("pad", pad, kUnlocked);
  m.def("cat", cat, kUnlocked);
  m.def("stack", stack, kUnlocked);
  m.def("flip", flip, kUnlocked);
  m.def("roll", roll, kUnlocked);
  m.def("repeat", repeat, kUnlocked);
  m.def("repeat_interleave", repeat_interleave, kUnlocked);
  m.def("tril", tril, kUnlocked);
  m.def("triu", triu, kUnlocked);
  m.def(
      "eye",
      [](int64_t rows, int64_t columns, const std::string& device, int64_t offset) {
        return eye(rows, columns, device_named(device), offset);
      },
      kUnlocked);
  m.def("diag_embed", diag_embed, kUnlocked);
}

void bind_indexing(nb::module_& m) {
  m.def("from_front", from_front, kUnlocked);
  m.def("index_copy", index_copy, kUnlocked);
  m.def("index_fill", index_fill, kUnlocked);
  m.def("take_along", take_along, kUnlocked);
  m.def("one_hot", one_hot, kUnlocked);
  m.def("index_select", index_select, kUnlocked);
  m.def("index_add", index_add, kUnlocked);
  m.def("gather", gather, kUnlocked);
  m.def("scatter", scatter, kUnlocked);
  m.def("scatter_add", scatter_add, kUnlocked);
  m.def("nonzero", nonzero, kUnlocked);
  m.def("masked_rows", masked_rows, kUnlocked);
  m.def("masked_select", masked_select, kUnlocked);
  m.def("masked_scatter", masked_scatter, kUnlocked);
  const auto distinct = [](const Tensor& x) {
    const auto [values, inverse, counts] = unique(x);
    return std::tuple(values, inverse, counts);
  };
  m.def("unique", distinct, kUnlocked);
}

/// Binds `draw(arguments...)` as name(clock, device, arguments...).
template <class... Arguments>
void bind_draw(nb::module_& m, const char* name, Tensor (*draw)(Arguments...)) {
  const auto run = [draw](const Clock& clock, const std::string& where, Arguments... arguments) {
    const Device device = device_named(where);
    const Drawing drawing(clock, device);
    return draw(arguments...).to(device);
  };
  m.def(name, run, kUnlocked);
}

void bind_draws(nb::module_& m) {
  bind_draw(
      m, "uniform", +[](const Dims& shape) { return random_uniform("draw", shape); });
  bind_draw(
      m, "normal", +[](const Dims& shape) { return random_normal("draw", shape); });
  bind_draw(
      m, "integers",
      +[](const Dims& shape, int64_t low, int64_t high) { return random_integers("draw", shape, low, high); });
  bind_draw(
      m, "permutation",
      +[](int64_t n) { return argsort(random_integers("draw", {n}, 0, int64_t{1} << 48), 0, n, false); });
  bind_draw(
      m, "classes", +[](const Tensor& weights, int64_t count, bool with_replacement) {
        return random_classes("draw", weights, count, with_replacement);
      });
  m.def("is_in_step", [] { return random_state().clock.defined(); });
}

}  // namespace

void bind_ops(nb::module_& m) {
  bind_reductions(m);
  bind_rearrangements(m);
  bind_indexing(m);
  bind_draws(m);
  m.def("matmul", matmul, kUnlocked);
  m.def(
      "einsum",
      [](const std::string& equation, const std::vector<Tensor>& operands) { return einsum(equation, operands); },
      kUnlocked);
  m.def("cross", cross, kUnlocked);
  m.def("inverse", inverse, kUnlocked);
  m.def("determinant", determinant, kUnlocked);
}

}  // namespace kinema::python
