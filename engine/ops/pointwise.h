// Pointwise ops, with PyTorch's broadcasting and type promotion.
#pragma once

#include "engine/core/operand.h"

namespace kinema {

Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
Tensor operator/(const Operand& a, const Operand& b);
Tensor operator-(const Tensor& x);
Tensor pow(const Operand& base, const Operand& exponent);
/// (1 - weight) * a + weight * b
Tensor lerp(const Operand& a, const Operand& b, const Operand& weight);
Tensor operator<(const Operand& a, const Operand& b);
Tensor operator<=(const Operand& a, const Operand& b);
Tensor operator>(const Operand& a, const Operand& b);
Tensor operator>=(const Operand& a, const Operand& b);
Tensor equal(const Operand& a, const Operand& b);
Tensor isfinite(const Tensor& x);
/// Selects, so a NaN on the side not taken does no harm.
Tensor where(const Tensor& mask, const Operand& a, const Operand& b);
Tensor clamp(const Tensor& x, double low, double high);

Tensor abs(const Tensor& x);
Tensor floor(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);

Tensor relu(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor silu(const Tensor& x);
/// The exact one, with erf.
Tensor gelu(const Tensor& x);
/// Its approximation by tanh.
Tensor gelu_tanh(const Tensor& x);
/// x * sigmoid(1.702 x)
Tensor gelu_sigmoid(const Tensor& x);

/// x * tanh(softplus(x))
Tensor mish(const Tensor& x);
Tensor leaky_relu(const Tensor& x, double slope);

/// Gated linear units: the first half of the last axis, times the SiLU or the GELU of the second.
Tensor swiglu(const Tensor& x);
Tensor geglu(const Tensor& x);

/// Has the value of `value`, in `source`'s type, and passes its gradient to `source` unchanged.
Tensor straight_through(const Tensor& value, const Tensor& source);

}  // namespace kinema
