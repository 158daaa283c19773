// The simple ops, of which the plain compositions are made. Host arithmetic vouches for them.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/core/layout.h"
#include "tests/ops/op_case.h"

namespace kinema::testing {
namespace {

using Values = std::vector<double>;

Function elementwise(double (*f)(const Values&)) {
  return [f](const Tensors& in) {
    Dims shape;
    for (const Tensor& x : in) shape = broadcast_shapes("oracle", shape, x.shape());
    std::vector<Values> columns;
    for (const Tensor& x : in) columns.push_back(x.expand(shape).to_vector<double>());
    Values out(shape.product()), arguments(in.size());
    for (size_t i = 0; i < out.size(); ++i) {
      for (size_t j = 0; j < in.size(); ++j) arguments[j] = columns[j][i];
      out[i] = f(arguments);
    }
    return from_vector(out).reshape(shape);
  };
}

/// `op` works on tensors and `scalar` on numbers; both call their arguments x[0], x[1] and x[2].
#define POINTWISE(name, op, scalar, ...)                                     \
  OpCase {                                                                   \
    "pointwise/" name, __VA_ARGS__, [](const Tensors& x) { return op; }, {}, \
        elementwise([](const Values& x) -> double { return scalar; })        \
  }

void add_pointwise_cases(CaseTable& table) {
  const Input a = activation({3, 67}), p = a.positive(), row = activation({67}), column = activation({3, 1});
  const Input wide = activation({70, 1024}), volume = activation({2, 16, 3, 5, 7});
  for (const OpCase& op_case : {
           POINTWISE("add", x[0] + x[1], x[0] + x[1], {a, a}),
           POINTWISE("add_wide", x[0] + x[1], x[0] + x[1], {wide, weight({1024})}),
           POINTWISE("add_row", x[0] + x[1], x[0] + x[1], {a, row}),
           POINTWISE("add_layouts", x[0] + x[1], x[0] + x[1], {volume, volume.in_channels_last()}),
           POINTWISE("subtract_outer", x[0] - x[1], x[0] - x[1], {column, row}),
           POINTWISE("multiply_scalar_tensor", x[0] * x[1], x[0] * x[1], {a, activation({})}),
           POINTWISE("numbers", 2 - x[0] * 0.5, 2 - x[0] * 0.5, {a}),
           POINTWISE("divide", x[0] / x[1], x[0] / x[1], {a, p}),
           POINTWISE("pow", pow(x[0], x[1]), std::pow(x[0], x[1]), {p, a}),
           POINTWISE("pow_negative_base", pow(x[0], 3), x[0] * x[0] * x[0], {a}),
           POINTWISE("lerp", lerp(x[0], x[1], x[2]), x[0] + (x[1] - x[0]) * x[2], {a, a, a}),
           POINTWISE("less", x[0] < x[1], x[0] < x[1], {a, row}),
           POINTWISE("greater_equal", x[0] >= 0.25, x[0] >= 0.25, {a}),
           POINTWISE("isfinite", isfinite(log(x[0])), x[0] > 0, {a}),
           POINTWISE("where", where(x[0], x[1], x[2]), x[0] != 0 ? x[1] : x[2], {mask({3, 67}), a, row}),
           POINTWISE("clamp", clamp(x[0], -0.5, 0.25), std::clamp(x[0], -0.5, 0.25), {constant({3, 67})}),
           POINTWISE("abs", abs(x[0]), std::abs(x[0]), {a}),
           POINTWISE("floor", floor(x[0]), std::floor(x[0]), {a.around(0, 5)}),
           POINTWISE("exp", exp(x[0]), std::exp(x[0]), {a.around(0, 5)}),
           POINTWISE("log", log(x[0]), std::log(x[0]), {p}),
           POINTWISE("sqrt", sqrt(x[0]), std::sqrt(x[0]), {p}),
           POINTWISE("sin", sin(x[0]), std::sin(x[0]), {a.around(0, 8)}),
           POINTWISE("cos", cos(x[0]), std::cos(x[0]), {a.around(0, 8)}),
           POINTWISE("gelu", gelu(x[0]), x[0] * std::erfc(-x[0] / std::sqrt(2)) / 2, {a.around(0, 5)}),
           POINTWISE("relu", relu(x[0]), std::max(x[0], 0.0), {a}),
           POINTWISE("tanh", tanh(x[0]), std::tanh(x[0]), {a.around(0, 3)}),
           POINTWISE("sigmoid", sigmoid(x[0]), 1 / (1 + std::exp(-x[0])), {a.around(0, 4)}),
           POINTWISE("silu_extremes", silu(x[0]), x[0] / (1 + std::exp(-x[0])), {a.around(0, 200)}),
           POINTWISE("gelu_sigmoid", gelu_sigmoid(x[0]), x[0] / (1 + std::exp(-1.702 * x[0])), {a.around(0, 4)}),
           POINTWISE("gelu_tanh", gelu_tanh(x[0]),
                     x[0] * (1 + std::tanh(std::sqrt(2 / M_PI) * (x[0] + 0.044715 * std::pow(x[0], 3)))) / 2,
                     {a.around(0, 5)}),
           POINTWISE("mish", mish(x[0]), x[0] * std::tanh(std::log1p(std::exp(x[0]))), {a.around(0, 4)}),
           POINTWISE("mish_extremes", mish(x[0]), x[0] * std::tanh(std::log1p(std::exp(x[0]))), {a.around(0, 200)}),
           POINTWISE("leaky_relu", leaky_relu(x[0], 0.2), std::max(x[0], 0.2 * x[0]), {a}),
           POINTWISE("integers", where(x[0] < x[1], x[0] * x[1] + 3, x[0] - x[1]),
                     x[0] < x[1] ? x[0] * x[1] + 3 : x[0] - x[1], {index({3, 67}, 100000), index({67}, 100000)}),
           POINTWISE("integer_comparisons", equal(x[0], x[1]).to(DType::i32) + (x[0] <= x[1]).to(DType::u8),
                     (x[0] == x[1]) + (x[0] <= x[1]), {index({3, 67}, 4), index({3, 67}, 4)}),
           POINTWISE("transposing_copy_aligned", x[0].contiguous(), x[0],
                     {activation({3, 16, 9, 8}).in_channels_last()}),
           POINTWISE("transposing_copy", x[0].contiguous(), x[0], {activation({2, 70, 45}).in_channels_last()}),
       }) {
    table.test(op_case);
  }
  for (const auto& [op, f] : std::initializer_list<std::pair<std::string, Function>>{
           {"gelu", [](const Tensors& x) { return gelu(x[0]); }},
           {"gelu_tanh", [](const Tensors& x) { return gelu_tanh(x[0]); }},
           {"gelu_sigmoid", [](const Tensors& x) { return gelu_sigmoid(x[0]); }},
           {"silu", [](const Tensors& x) { return silu(x[0]); }},
           {"add", [](const Tensors& x) { return x[0] + x[1]; }},
           {"multiply", [](const Tensors& x) { return x[0] * x[1]; }}}) {
    const std::string family = "pointwise/" + op + " ";
    table.family(family + "SHAPE",
                 [family, f = f, count = op == "add" || op == "multiply" ? 2 : 1](const CaseName& name) {
                   return OpCase{family + label(name.sizes(0)), std::vector(count, activation(name.sizes(0))), f};
                 });
    table.bench(table.named(family + label({table.batch() * 2048, 4096})));
  }
  table.bench(POINTWISE("transposing_copy 240x8192", x[0].contiguous(), x[0],
                        {activation({table.batch(), 240, 8192}).in_channels_last()}));
}

#undef POINTWISE

/// Applies `f` to each line along `axes`.
Function along(const Dims& axes, double (*f)(const Values&)) {
  return [=](const Tensors& in) {
    Dims order, kept;
    for (int axis = 0; axis < in[0].rank(); ++axis) {
      if (std::count(axes.begin(), axes.end(), axis) > 0) continue;
      order.push_back(axis);
      kept.push_back(in[0].size(axis));
    }
    for (int64_t axis : axes) order.push_back(axis);
    const Values all = in[0].permute(order).to_vector<double>();
    Values out(kept.product());
    const auto n = std::ssize(all) / std::ssize(out);
    for (int64_t i = 0; i < std::ssize(out); ++i) out[i] = f({all.begin() + i * n, all.begin() + (i + 1) * n});
    return from_vector(out).reshape(kept);
  };
}

double total(const Values& v) { return std::accumulate(v.begin(), v.end(), 0.0); }
double average(const Values& v) { return total(v) / static_cast<double>(v.size()); }
double squares(const Values& v) { return std::inner_product(v.begin(), v.end(), v.begin(), 0.0); }
double largest(const Values& v) { return *std::max_element(v.begin(), v.end()); }
double smallest(const Values& v) { return *std::min_element(v.begin(), v.end()); }
double where_largest(const Values& v) { return static_cast<double>(std::max_element(v.begin(), v.end()) - v.begin()); }
double where_smallest(const Values& v) { return static_cast<double>(std::min_element(v.begin(), v.end()) - v.begin()); }

OpCase reduction(const char* name, Tensor (*op)(const Tensor&, const Dims&, bool), double (*f)(const Values&),
                 const Input& input, const Dims& axes) {
  return {concat("reduce/", name, " ", label(input.shape), " over ", label(axes)),
          {input},
          [=](const Tensors& x) { return op(x[0], axes, false); },
          {},
          along(axes, f)};
}

void add_reduction_cases(CaseTable& table) {
  const auto arg_largest = [](const Tensor& x, const Dims& axes, bool) { return argmax(x, static_cast<int>(axes[0])); };
  const auto arg_smallest = [](const Tensor& x, const Dims& axes, bool) {
    return argmin(x, static_cast<int>(axes[0]));
  };
  for (const auto& [shape, axes] : std::initializer_list<std::pair<Dims, Dims>>{{{37, 131}, {1}},
                                                                                {{3, 301, 37}, {1}},
                                                                                {{1100, 24}, {0}},
                                                                                {{40001}, {0}},
                                                                                {{300, 3}, {1}},
                                                                                {{2000, 3}, {0}}}) {
    table.test(reduction("sum", sum, total, activation(shape).around(0.5, 1), axes));
    table.test(reduction("amax", amax, largest, activation(shape), axes));
    table.test(reduction("argmin", arg_smallest, where_smallest, activation(shape), axes));
  }
  table.test(reduction("sum", sum, total, activation({19, 4100}).around(0.5, 1), {0}));
  table.test(reduction("mean", mean, average, activation({3, 5, 4, 7}), {0, 2}));
  table.test(reduction("mean", mean, average, activation({3, 6, 4, 7}).in_channels_last(), {0, 2, 3}));
  table.test(reduction("sum_of_squares", sum_of_squares, squares, activation({5, 3, 1001}), {0, 2}));
  table.test(reduction("amin", amin, smallest, activation({3, 66000}), {0}));
  table.test(reduction("amin", amin, smallest, activation({9, 33, 5}), {1}));
  table.test(reduction("argmax", arg_largest, where_largest, activation({9, 333}), {1}));
  table.test(reduction("sum_integers", sum, total, index({9, 333}, 1 << 24), {1}));
  table.test(reduction("count", sum, total, mask({333, 9}), {0}));
  table.test(reduction("argmax_ties", arg_largest, where_largest, index({9, 333}, 3), {1}));
  table.test({"reduce/logsumexp",
              {activation({7, 45}).around(0, 6)},
              [](const Tensors& x) { return logsumexp(x[0], 1); },
              {},
              along({1}, [](const Values& v) {
                return std::log(
                    std::accumulate(v.begin(), v.end(), 0.0, [](double s, double x) { return s + std::exp(x); }));
              })});
  table.family("reduce/sum SHAPE over AXES", [](const CaseName& name) {
    return reduction("sum", sum, total, constant(name.sizes(0)), name.sizes(1));
  });
  table.bench(reduction("sum", sum, total, constant({table.batch() * 8192, 2048}), {0}));
  table.bench(reduction("sum_of_squares", sum_of_squares, squares, constant({15801747}), {0}));
}

/// [groups, n, rows]
Tensor one_hot(const Tensor& index, int64_t rows, DType dtype) {
  return equal(index.unsqueeze(-1), arange(rows, index.device())).to(dtype);
}

OpCase gather_case(int64_t groups, int64_t rows, int64_t n, int64_t width) {
  return {"index/gather " + label({groups, rows, n, width}),
          {activation({groups, rows, width}), index({groups, n}, rows)},
          [](const Tensors& x) { return gather_rows(x[0], x[1]); },
          {},
          [=](const Tensors& x) { return matmul(one_hot(x[1], rows, x[0].dtype()), x[0]); }};
}

/// Values and indices lie book-minor, as the codebook's do.
OpCase segment_sum_case(int64_t groups, int64_t rows, int64_t n, int64_t width, int64_t rows_used) {
  const auto by_group = [](const Tensor& x) { return x.transpose(0, 1); };
  return {"index/segment_sum " + label({groups, rows, n, width, rows_used}),
          {activation({n, groups, width}), index({n, groups}, rows_used)},
          [=](const Tensors& x) {
            const Segments segments = segment_sum(by_group(x[0]), by_group(x[1]), rows);
            return segments.sums + segments.counts.unsqueeze(2);
          },
          {},
          [=](const Tensors& x) {
            return matmul(one_hot(by_group(x[1]), rows, x[0].dtype()).transpose(1, 2), by_group(x[0]) + 1);
          }};
}

void add_index_cases(CaseTable& table) {
  table.test(gather_case(2, 13, 41, 7));
  table.test(gather_case(1, 50, 19, 64));
  table.test(segment_sum_case(2, 13, 141, 7, 13));
  table.test(segment_sum_case(1, 70, 1500, 72, 3));
  table.test(segment_sum_case(2, 260, 17000, 1, 260));  // both of a GPU's scans take several rounds
  table.test({"index/views",
              {activation({4, 6, 5}), activation({4, 2, 5})},
              [](const Tensors& x) {
                return cat({x[0].narrow(1, 1, 3), x[1], x[0].select(1, 5).unsqueeze(1)}, 1)
                    .permute({2, 0, 1})
                    .reshape({10, -1});
              },
              [](const Tensors& x) {
                const Tensor picked = index_select(cat({x[0], x[1]}, 1), 1, from_vector<int64_t>({1, 2, 3, 6, 7, 5}));
                return picked.movedim(2, 0).contiguous().reshape({10, 12});
              }});
  table.family("index/gather GROUPSxROWSxCOUNTxWIDTH", [](const CaseName& name) {
    const Dims& s = name.sizes(0, 4);
    return gather_case(s[0], s[1], s[2], s[3]);
  });
  table.bench(gather_case(1, 1024, table.batch() * 8192, 256));
  table.bench(segment_sum_case(1, 1024, table.batch() * 8192, 256, 1024));
}

OpCase dropout_case(const Dims& shape, Input residual) {
  residual.shape = shape;
  return fused(
      {.name = concat("random/dropout ", label(shape), residual.kind == Input::Kind::weight ? " onto f32" : ""),
       .inputs = {activation(shape), residual},
       .op = [](const Tensors& x) { return x[1] + dropout(x[0], {0.2}); },
       .plain = [](const Tensors& x) { return x[1] + x[0] * dropout_factors(x[0], 0.2); },
       .has_dropout = true});
}

}  // namespace

void add_basic_cases(CaseTable& table) {
  add_pointwise_cases(table);
  add_reduction_cases(table);
  add_index_cases(table);
  table.test(dropout_case({3, 7, 13}, activation({})));
  table.test(dropout_case({2, 40, 64}, weight({})));
  table.family("random/dropout SHAPE [onto f32]", [](const CaseName& name) {
    return dropout_case(name.sizes(0), name.has("onto") ? weight({}) : activation({}));
  });
  table.bench(dropout_case({table.batch(), 8192, 512}, weight({})));
}

}  // namespace kinema::testing
