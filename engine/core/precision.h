// Mixed precision, as one scoped setting.
#pragma once

#include "engine/core/scoped.h"
#include "engine/core/tensor.h"

namespace kinema {

/// The type in which products, convolutions and attention take their inputs. Weights, their gradients, statistics and
/// losses stay fp32 throughout. `tf32` is fp32 whose products may run on tensor cores, and `tf32_conv` allows that
/// to convolutions alone, as PyTorch does by default. On the CPU both equal fp32.
///
/// `fp8` is bf16, in which a Compiler gives FP8 products to the linear layers that gain by them. `fp8_all` gives them
/// to all whose sizes allow it. See docs/fp8.md.
///
/// `int8` is bf16 for inference, in which the CPU's linear layers read their weights in 8 bits.
enum class Precision { fp32, tf32, bf16, fp16, tf32_conv, fp8, fp8_all, int8 };

std::string_view to_string(Precision precision);
Precision parse_precision(std::string_view name);

constexpr bool has_fp8(Precision precision) { return precision == Precision::fp8 || precision == Precision::fp8_all; }
constexpr Precision without_fp8(Precision precision) { return has_fp8(precision) ? Precision::bf16 : precision; }

constexpr DType dtype_of(Precision precision) {
  precision = without_fp8(precision);
  return precision == Precision::bf16 || precision == Precision::int8 ? DType::bf16
         : precision == Precision::fp16                               ? DType::f16
                                                                      : DType::f32;
}

Precision current_precision();

/// Scopes nest, so a part of a bf16 step can stay fp32. Backward runs each op in the precision of its forward.
class PrecisionScope {
 public:
  explicit PrecisionScope(Precision precision);

 private:
  Scoped<Precision> precision_;
};

/// PyTorch's promotion between two tensors' types.
DType promote(DType a, DType b);

/// The type in which a product of these tensors is computed: f64 if any is, else the policy's 16-bit type if it has
/// one, else their promotion. An error unless all are floating.
DType product_dtype(std::string_view op, std::initializer_list<Tensor> inputs);

/// `tensor` in `dtype`, outside the graph. Weights come from their rounded copy, which is remade only if stale.
Tensor rounded(const Tensor& tensor, DType dtype);

}  // namespace kinema
