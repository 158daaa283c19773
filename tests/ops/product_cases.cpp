// Matrix products, and the nearest-code search.
#include "tests/ops/op_case.h"

namespace kinema::testing {
namespace {

/// `a_columns` and `b_columns` store that operand transposed.
OpCase matmul_case(int64_t batch, int64_t m, int64_t n, int64_t k, bool a_columns, bool b_columns) {
  const auto stored = [&](int64_t rows, int64_t columns, bool by_columns) {
    const Input input = activation({batch, rows, columns});
    return by_columns ? input.in_channels_last() : input;
  };
  return {concat("gemm/matmul ", label({batch, m, n, k}), a_columns ? " T" : " N", b_columns ? "T" : "N"),
          {stored(m, k, a_columns), stored(k, n, b_columns)},
          [](const Tensors& x) { return matmul(x[0], x[1]); },
          {},
          [](const Tensors& x) { return sum(x[0].unsqueeze(3) * x[1].unsqueeze(1), {2}); }};
}

enum class Residual { none, same_type, f32 };

OpCase linear_case(int64_t m, int64_t n, int64_t k, Residual residual = Residual::none,
                   Activation act = Activation::none) {
  std::vector<Input> inputs{activation({m, k}), weight({n, k}), weight({n})};
  if (residual != Residual::none) inputs.push_back(residual == Residual::f32 ? weight({m, n}) : activation({m, n}));
  const OpCase c{concat("gemm/linear ", label({m, n, k}),
                        residual == Residual::none  ? ""
                        : residual == Residual::f32 ? " onto f32"
                                                    : " residual",
                        act == Activation::relu ? " relu" : ""),
                 inputs,
                 [=](const Tensors& x) {
                   Tensor y = linear(x[0], x[1], {x[2]});
                   if (x.size() > 3) y = y + x[3];
                   return act == Activation::relu ? relu(y) : y;
                 },
                 [=](const Tensors& x) {
                   Tensor y = matmul(x[0], x[1].to(x[0].dtype()).transpose(0, 1)) + x[2].to(x[0].dtype());
                   if (x.size() > 3) y = y + x[3];
                   return act == Activation::relu ? relu(y) : y;
                 }};
  return residual != Residual::none || act == Activation::relu ? fused(c) : c;
}

/// On a grid of eighths every distance is exact in f32, so the choice is exact too, ties included.
OpCase nearest_code_case(int64_t n, int64_t books, int64_t count, int64_t width) {
  const auto on_grid = [](const Tensor& x) { return floor(x.detach() * 8) / 8; };
  return {"vq/nearest_code " + label({n, books, count, width}),
          {activation({n, books, width}), constant({books, count, width})},
          [=](const Tensors& x) { return nearest_code(on_grid(x[0]), on_grid(x[1])); },
          [=](const Tensors& x) {
            return argmin(sum_of_squares(on_grid(x[0]).to(DType::f64).unsqueeze(2) - on_grid(x[1]), {3}), 2);
          }};
}

}  // namespace

void add_product_cases(CaseTable& table) {
  for (bool a_columns : {false, true}) {
    for (bool b_columns : {false, true}) {
      table.test(matmul_case(2, 19, 23, 37, a_columns, b_columns));
      table.test(matmul_case(1, 136, 72, 40, a_columns, b_columns));
      table.test(matmul_case(1, 7, 35, 71, a_columns, b_columns));  // few rows
    }
  }
  table.test(matmul_case(2, 9, 16, 600, true, false));  // k is split
  table.test(matmul_case(2, 1, 1, 5, false, true));
  table.test({"gemm/broadcast and vectors",
              {activation({2, 1, 5, 7}), activation({3, 7, 9}), activation({9})},
              [](const Tensors& x) { return matmul(matmul(x[0], x[1]), x[2]); },
              {},
              [](const Tensors& x) {
                return sum(x[0].unsqueeze(4) * x[1].unsqueeze(1) * x[2], {3, 4});
              }});
  table.test(linear_case(1, 40, 24));
  table.test(linear_case(1, 515, 130, Residual::same_type, Activation::relu));  // ends inside a run of lines
  table.test(linear_case(3, 17, 11));
  table.test(linear_case(1500, 24, 16));
  table.test(linear_case(131, 136, 120, Residual::same_type));
  table.test(linear_case(171, 189, 67, Residual::same_type));  // large enough to be padded on CUDA
  table.test(linear_case(217, 64, 154));
  table.test(linear_case(37, 330, 1101, Residual::same_type, Activation::relu));  // several of the CPU's blocks
  table.test(linear_case(34, 30, 2200, Residual::same_type, Activation::relu));   // its threads share the depth
  table.test(linear_case(45, 72, 40, Residual::f32));
  table.test(linear_case(45, 35, 19, Residual::same_type, Activation::relu));
  table.test(linear_case(70, 48, 64, Residual::none, Activation::relu));
  table.test(nearest_code_case(75, 2, 37, 6));
  table.test(nearest_code_case(150, 1, 200, 16));
  table.test(nearest_code_case(33, 1, 70, 264));
  table.test(nearest_code_case(130, 2, 300, 2));   // many ties
  table.test(nearest_code_case(131, 2, 270, 35));  // large enough for Hopper's kernel
  table.test(nearest_code_case(9, 1, 520, 136));

  table.family("gemm/linear MxNxK [residual | onto f32] [relu]", [](const CaseName& name) {
    const Dims& s = name.sizes(0, 3);
    const Residual residual = name.has("residual") ? Residual::same_type : Residual::none;
    return linear_case(s[0], s[1], s[2], name.has("onto") ? Residual::f32 : residual,
                       name.has("relu") ? Activation::relu : Activation::none);
  });
  table.family("gemm/matmul BATCHxMxNxK NN | NT | TN | TT", [](const CaseName& name) {
    const Dims& s = name.sizes(0, 4);
    return matmul_case(s[0], s[1], s[2], s[3], name.has(" T"), name.has("NT") || name.has("TT"));
  });
  table.family("vq/nearest_code ROWSxBOOKSxCODESxWIDTH", [](const CaseName& name) {
    const Dims& s = name.sizes(0, 4);
    OpCase search = nearest_code_case(s[0], s[1], s[2], s[3]);
    search.op = [](const Tensors& x) { return nearest_code(x[0], x[1]); };
    return search;
  });

  const int64_t positions = table.batch() * 8192;
  table.bench(linear_case(positions, 240, 240));
  table.bench(linear_case(positions, 2048, 512));
  table.bench(linear_case(positions, 512, 2048));
  table.bench(linear_case(table.batch() * 8 * 129, 1536, 512));
  table.bench(linear_case(table.batch() * 16 * 120, 4096, 1024));
  table.bench(table.named("vq/nearest_code " + label({positions, 1, 1024, 256})));
}

}  // namespace kinema::testing
