#include "engine/ops/algebra.h"

#include <algorithm>
#include <map>

#include "engine/core/launch.h"
#include "engine/ops/gather.h"
#include "engine/ops/index.h"
#include "engine/ops/matmul.h"
#include "engine/ops/order.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/rearrange.h"
#include "engine/ops/reduce.h"
#include "engine/ops/wide.h"
#include "kernels/frontal/frontal.h"

namespace kinema {
namespace {

bool has(std::string_view labels, char label) { return labels.find(label) != labels.npos; }

std::string those(std::string labels, const auto& passes) {
  std::erase_if(labels, [&](char label) { return !passes(label); });
  return labels;
}

/// A tensor with a label for each axis. Digits stand for the axes of `...`, counted from its end.
struct Term {
  Tensor tensor;
  std::string labels;

  int axis(char label) const { return static_cast<int>(labels.find(label)); }

  Tensor in_order(const std::string& wanted) const {
    Dims order;
    for (const char label : wanted) order.push_back(axis(label));
    return tensor.permute(order);
  }

  void take_diagonals() {
    for (size_t i = 0; i < labels.size();) {
      const char label = labels[i];
      const size_t twin = labels.find(label, i + 1);
      if (twin == labels.npos) {
        ++i;
        continue;
      }
      require(tensor.shape()[i] == tensor.shape()[twin], "einsum: the axes named ", label, " differ in ", tensor);
      tensor = diagonal(tensor, 0, static_cast<int>(i), static_cast<int>(twin));
      labels.erase(twin, 1).erase(i, 1).push_back(label);
    }
  }

  void sum_all_but(const std::string& needed) {
    Dims axes;
    for (const char label : labels) {
      if (!has(needed, label)) axes.push_back(axis(label));
    }
    if (!axes.empty()) tensor = sum(tensor, axes);
    labels = those(labels, [&](char label) { return has(needed, label); });
  }
};

/// `text` with its `...` spelt out as so many axes.
std::string spelt_out(std::string text, int spare_axes) {
  const size_t dots = text.find("...");
  if (dots != text.npos) text.erase(dots, 3);
  require(std::all_of(text.begin(), text.end(), [](unsigned char c) { return std::isalpha(c) != 0; }),
          "einsum: expected letters and at most one '...' for each tensor, got '", text, "'");
  for (int i = 0; dots != text.npos && i < spare_axes; ++i) text.insert(dots, 1, static_cast<char>('0' + i));
  return text;
}

Term contract(const Term& a, const Term& b, const std::string& needed, std::map<char, int64_t>& sizes) {
  const std::string batch = those(a.labels, [&](char c) { return has(b.labels, c) && has(needed, c); });
  const std::string inner = those(a.labels, [&](char c) { return has(b.labels, c) && !has(needed, c); });
  const std::string rows = those(a.labels, [&](char c) { return !has(b.labels, c); });
  const std::string columns = those(b.labels, [&](char c) { return !has(a.labels, c); });
  const auto shape_of = [&](const std::string& labels) {
    Dims shape;
    for (const char label : labels) shape.push_back(sizes[label]);
    return shape;
  };
  const auto matrices = [&](const Term& term, const std::string& down, const std::string& across) {
    return term.in_order(batch + down + across)
        .reshape({shape_of(batch).product(), shape_of(down).product(), shape_of(across).product()});
  };
  const Tensor left = matrices(a, rows, inner), right = matrices(b, inner, columns);
  const Tensor product = inner.empty() ? left * right
                         : is_floating(left.dtype())
                             ? matmul(left, right)
                             : sum(left.unsqueeze(3) * right.unsqueeze(1), {2}).to(left.dtype());
  return {product.reshape(shape_of(batch + rows + columns)), batch + rows + columns};
}

struct Elimination {
  Tensor inverse, determinant;
};

/// Gauss and Jordan's, on [matrices | identity].
Elimination eliminate(const char* op, const Tensor& matrices) {
  require(matrices.rank() >= 2 && matrices.size(-1) == matrices.size(-2) && is_floating(matrices.dtype()), op,
          ": expected square floating-point matrices, got ", matrices);
  const int64_t n = matrices.size(-1);
  const Device device = matrices.device();
  if (n == 0) return {matrices, sum(matrices, {-2, -1}) + 1};
  const Tensor rows = iota(n, device).unsqueeze(1);
  Tensor table = cat({matrices.to(DType::f64), eye(n, n, device).expand(matrices.shape())}, -1);
  Tensor product = ones(matrices.shape().with(-1, 1).with(-2, 1), DType::f64, device);
  for (int64_t k = 0; k < n; ++k) {
    const Tensor best = argmax(abs(table.detach().narrow(-1, k, 1).narrow(-2, k, n - k)), -2, true) + k;
    table = gather(table, -2, where(equal(rows, k), best, where(equal(rows, best), k, rows)).expand(table.shape()));
    const Tensor column = table.narrow(-1, k, 1), pivot = column.narrow(-2, k, 1), row = table.narrow(-2, k, 1) / pivot;
    product = where(equal(product, 0), product, product * where(equal(best, k), pivot, -pivot));
    table = where(equal(rows, k), row, table - column * row);
  }
  return {table.narrow(-1, n, n), product.squeeze(-1).squeeze(-1)};
}

}  // namespace

Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands) {
  const std::string text = those(std::string(equation), [](char c) { return c != ' '; });
  const size_t arrow = text.find("->");
  const std::string inputs = text.substr(0, arrow);
  require(std::count(inputs.begin(), inputs.end(), ',') + 1 == std::ssize(operands), "einsum: '", equation,
          "' does not fit ", operands.size(), " tensors");

  std::vector<Term> terms;
  std::map<char, int64_t> sizes;
  std::string all;
  size_t start = 0;
  for (const Tensor& operand : operands) {
    const std::string own = inputs.substr(start, inputs.find(',', start) - start);
    start += own.size() + 1;
    Term& term = terms.emplace_back(Term{operand, spelt_out(own, operand.rank() + 3 - static_cast<int>(own.size()))});
    require(std::ssize(term.labels) == operand.rank(), "einsum: '", own, "' does not name the axes of ", operand);
    all += term.labels;
    term.take_diagonals();
    for (const char label : term.labels) {
      const int64_t size = term.tensor.size(term.axis(label));
      int64_t& known = sizes.try_emplace(label, 1).first->second;
      require(known == 1 || size == 1 || size == known, "einsum: the axis ", label, " of '", equation, "' has both ",
              known, " and ", size, " entries");
      if (size != 1) known = size;
    }
  }

  std::string output = arrow != text.npos ? text.substr(arrow + 2) : "...";
  int spare_axes = 0;
  for (const auto& [label, size] : sizes) {
    const bool is_spare = label <= '9';
    spare_axes += is_spare ? 1 : 0;
    if (arrow == text.npos && !is_spare && std::count(all.begin(), all.end(), label) == 1) output += label;
  }
  output = spelt_out(output, spare_axes);
  for (const char label : output) {
    require(has(all, label) && std::count(output.begin(), output.end(), label) == 1, "einsum: the result of '",
            equation, "' names ", label, " twice, or no input does");
  }

  for (Term& term : terms) {  // an axis that is broadcast is as good as absent
    const DType dtype = term.tensor.dtype();
    term.sum_all_but(those(term.labels, [&](char c) { return term.tensor.size(term.axis(c)) == sizes[c]; }));
    term.tensor = term.tensor.to(dtype);
  }
  Term result = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    std::string later = output;
    for (size_t j = i + 1; j < terms.size(); ++j) later += terms[j].labels;
    result.sum_all_but(later + terms[i].labels);
    terms[i].sum_all_but(later + result.labels);
    result = contract(result, terms[i], later, sizes);
  }
  result.sum_all_but(output);
  return result.in_order(output);
}

Tensor cross(const Tensor& a, const Tensor& b, int axis) {
  require(a.rank() == b.rank() && a.size(axis) == 3 && b.size(axis) == 3, "cross: expected 3 entries on axis ", axis,
          " of two tensors with as many axes, got ", a, " and ", b);
  const DType dtype = promote(a.dtype(), b.dtype());
  const Tensor x = a.to(wide_type(dtype)), y = b.to(wide_type(dtype));
  const auto minor = [&](int i, int j) {
    return x.narrow(axis, i, 1) * y.narrow(axis, j, 1) - x.narrow(axis, j, 1) * y.narrow(axis, i, 1);
  };
  return cat({minor(1, 2), minor(2, 0), minor(0, 1)}, axis).to(dtype);
}

Tensor frontal_solve(const Tensor& blocks, const Tensor& vectors, int64_t stride, const Tensor& damping) {
  require(blocks.rank() == 4 && blocks.numel() > 0 && blocks.size(2) == blocks.size(3) &&
              vectors.shape() == blocks.shape().slice(0, 3) && damping.shape() == blocks.shape().slice(0, 1),
          "frontal_solve: expected [systems, count, width, width], [systems, count, width] and [systems], got ", blocks,
          ", ", vectors, " and ", damping);
  const int64_t width = blocks.size(2), most = kernels::FrontalSolve::kMaxWidth;
  require(stride > 0 && stride <= width && width <= most, "frontal_solve: the stride (", stride,
          ") must be from 1 to the width (", width, "), and that at most ", most);
  require(damping.device() == blocks.device(), "frontal_solve: got ", blocks, " and ", damping,
          " on different devices");
  const auto floats = [](const Tensor& x) { return x.detach().to(DType::f32); };
  const Tensor fronts = cat({floats(blocks), floats(vectors).unsqueeze(-1)}, -1).contiguous();
  Tensor x = empty({blocks.size(0), (blocks.size(1) - 1) * stride + width}, DType::f32, blocks.device());
  launch(x.device(),
         kernels::FrontalSolve{
             .x = x, .fronts = fronts, .damping = floats(damping).contiguous(), .stride = static_cast<int>(stride)});
  return x;
}

Tensor inverse(const Tensor& matrices) { return eliminate("inverse", matrices).inverse.to(matrices.dtype()); }
Tensor determinant(const Tensor& matrices) { return eliminate("det", matrices).determinant.to(matrices.dtype()); }

}  // namespace kinema
