#include "engine/ops/matmul.h"

#include "engine/core/launch.h"
#include "engine/core/layout.h"
#include "engine/core/map.h"
#include "engine/core/precision.h"
#include "engine/ops/epilogue.h"
#include "engine/ops/int8.h"

namespace kinema {
namespace {

/// [batch, rows, columns] that the kernel can read: by rows or by columns, which do not overlap.
Tensor as_matrices(const Tensor& tensor) {
  const Tensor m = tensor.rank() == 2 ? tensor.unsqueeze(0) : tensor;
  if (m.is_contiguous()) return m.contiguous();
  const bool by_rows = m.stride(2) == 1 && m.stride(1) >= m.size(2);
  const bool by_columns = m.stride(1) == 1 && m.stride(2) >= m.size(1);
  return by_rows || by_columns ? m : m.contiguous();
}

/// out = a b + bias + addend. `out` and `addend` are contiguous.
void gemm(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& bias = {}, const Tensor& addend = {}) {
  if (out.numel() == 0) return;
  if (a.size(-1) == 0) {
    map_into<fn::Add>("add", out, bias.defined() ? Operand(bias) : 0, addend.defined() ? Operand(addend) : 0);
    return;
  }
  const Tensor result = as_matrices(out);
  const Tensor added = addend.defined() ? addend.reshape(result.shape()).contiguous() : Tensor();
  launch(out.device(), kernels::Gemm{result, as_matrices(a), as_matrices(b), {bias, added}});
}

/// Adds a b to the gradient of an input. A 16-bit product goes into an fp32 gradient unrounded.
void give_product(Backward& back, int input, const Tensor& a, const Tensor& b) {
  const DType dtype = is_half(a.dtype()) && back.dtype(input) == DType::f32 ? DType::f32 : a.dtype();
  const GradientSink sink = back.sink(input, contiguous_strides(back.shape(input)), dtype);
  gemm(sink.tensor.reshape(a.shape().with(-1, b.size(-1))), a, b, {}, sink.addend());
}

Tensor as_rows(const Tensor& x) { return x.reshape({x.shape().slice(0, x.rank() - 1).product(), x.size(-1)}); }

/// [batch, m, k] by [batch, k, n].
Tensor batched_product(const Tensor& a, const Tensor& b) {
  const DType dtype = product_dtype("matmul", {a, b});
  const Tensor left = rounded(a, dtype), right = rounded(b, dtype);
  const Tensor out = empty(a.shape().with(2, b.size(2)), dtype, common_device("matmul", {a, b}));
  gemm(out, left, right);
  return record("matmul", out, {a, b}, {left, right}, [](Backward& back) {
    if (back.needs(0)) give_product(back, 0, back.upstream(), back.saved(1).transpose(1, 2));
    if (back.needs(1)) give_product(back, 1, back.saved(0).transpose(1, 2), back.upstream());
  });
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) {
  require(a.rank() > 0 && b.rank() > 0 && a.size(-1) == b.size(b.rank() == 1 ? 0 : -2), "matmul: cannot multiply ", a,
          " by ", b);
  if (b.rank() == 1) return matmul(a, b.unsqueeze(1)).squeeze(-1);
  if (a.rank() == 1) return matmul(a.unsqueeze(0), b).squeeze(-2);
  if (b.rank() == 2) {
    return batched_product(as_rows(a).unsqueeze(0), b.unsqueeze(0)).reshape(a.shape().with(-1, b.size(1)));
  }
  const Dims batch = broadcast_shapes("matmul", a.shape().slice(0, a.rank() - 2), b.shape().slice(0, b.rank() - 2));
  const auto stacked = [&](const Tensor& m) {
    Dims shape = batch;
    shape.push_back(m.size(-2));
    shape.push_back(m.size(-1));
    return m.expand(shape).flatten(0, -3);
  };
  return batched_product(stacked(a), stacked(b)).unflatten(0, batch);
}

Tensor linear(const Tensor& x, const Tensor& weight, const LinearOptions& options) {
  const Tensor& bias = options.bias;
  require(weight.rank() == 2 && x.rank() > 0 && x.size(-1) == weight.size(1),
          "linear: expected an input [..., in] and a weight [out, in], got ", x, " and ", weight);
  const Device device = common_device("linear", {x, weight, bias});
  const DType dtype = product_dtype("linear", {x, weight});
  const Dims shape = x.shape().with(-1, weight.size(0));

  Tensor out = empty(shape, dtype, device);
  if (current_precision() == Precision::int8) {
    require(!is_recorded({{x, weight, bias}}), "the precision int8 is for sampling and scoring, and has no gradients");
    if (dtype == DType::bf16 && out.numel() > 0 && can_be_quantised(weight)) {
      quantised_linear(as_rows(out), as_rows(x), weight, checked_bias("linear", bias, shape[-1], dtype));
      return out;
    }
  }
  const Tensor rows = as_rows(rounded(x, dtype)),
               w = is_read_unrounded(weight, dtype) ? weight.detach() : rounded(weight, dtype);
  const auto as_result = compiler::in_role(compiler::Role::result);
  gemm(as_rows(out), rows, w.transpose(0, 1), checked_bias("linear", bias, shape[-1], dtype));

  return record("linear", out, {x, weight, bias}, {weight.requires_grad() ? rows : Tensor(), w}, [dtype](Backward& b) {
    const Tensor dy = as_rows(laid_out(b.upstream(), contiguous_strides(b.upstream().shape()), dtype));
    const auto as_gradient = compiler::in_role(compiler::Role::gradient);
    if (b.needs(0)) give_product(b, 0, dy, b.saved(1));
    if (b.needs(1)) give_product(b, 1, dy.transpose(0, 1), b.saved(0));
    give_bias_gradient(b, 2, dy);
  });
}

}  // namespace kinema
