// Matrix products.
#pragma once

#include "kernels/common/view.h"

namespace kinema::kernels {

enum class Activation { none, relu };

/// What happens to a product on its way out: out = activation(product + bias + addend), in f32, rounded once
/// (a vendor library may round the bias to out's type first). The activation lets a NaN through.
struct Epilogue {
  View bias;    ///< [columns], optional; f32 (f64 for an f64 product)
  View addend;  ///< optional, with out's type and layout; may be `out`, which accumulates
  Activation activation = Activation::none;

  void operands(auto& use) { use.reads(bias, addend); }
  int64_t bytes() const { return bytes_in(bias, addend); }
};

/// out[i] = epilogue(a[i] b[i]).
///
/// `a` and `b` have one floating type and are accumulated in f32 (f64 in f64). Each has stride 1 along one of its last
/// two axes; the other strides are free, and a batch stride of 0 shares the matrix. The stride of an axis of size 1
/// means nothing. Weight gradients have small m and n and a huge k; decoding has m from 1 to 32.
struct Gemm {
  static constexpr std::string_view kName = "gemm";
  View out;  ///< [batch, m, n], of the inputs' type or, from bf16 and f16, f32
  View a;    ///< [batch, m, k]
  View b;    ///< [batch, k, n]; on the CPU it may be f32 beside a 16-bit `a`, and is rounded as it is read
  Epilogue epilogue;

  void operands(auto& use) { use.writes(out).reads(a, b, epilogue); }
  double flops() const { return 2.0 * static_cast<double>(out.numel()) * static_cast<double>(a.size(2)); }
  int64_t bytes() const { return bytes_in(out, a, b, epilogue); }
};

}  // namespace kinema::kernels
