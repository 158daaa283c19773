// More pointwise functions, with PyTorch's meanings, broadcasting and promotion.
#pragma once

#include <optional>

#include "engine/core/operand.h"

namespace kinema {

Tensor rsqrt(const Tensor& x);
/// pow, with products and roots for the usual exponents.
Tensor power(const Operand& base, const Operand& exponent);
Tensor log1p(const Tensor& x);
Tensor expm1(const Tensor& x);
Tensor log2(const Tensor& x);
Tensor log10(const Tensor& x);
Tensor logaddexp(const Tensor& a, const Tensor& b);
/// x * log(y), and 0 where x is.
Tensor xlogy(const Operand& x, const Operand& y);
/// log(p / (1 - p)), with p first brought into [margin, 1 - margin].
Tensor logit(const Tensor& p, std::optional<double> margin = {});
Tensor erf(const Tensor& x);
Tensor erfinv(const Tensor& x);

Tensor tan(const Tensor& x);
/// sin(pi x) / (pi x)
Tensor sinc(const Tensor& x);
Tensor asin(const Tensor& x);
Tensor acos(const Tensor& x);
Tensor atan(const Tensor& x);
Tensor atan2(const Operand& y, const Operand& x);
Tensor hypot(const Operand& a, const Operand& b);
Tensor sinh(const Tensor& x);
Tensor cosh(const Tensor& x);
Tensor asinh(const Tensor& x);
Tensor acosh(const Tensor& x);
Tensor atanh(const Tensor& x);

Tensor sign(const Tensor& x);
Tensor ceil(const Tensor& x);
Tensor trunc(const Tensor& x);
/// Halves go to the even neighbour.
Tensor round(const Tensor& x);

/// Quotients, rounded toward zero and down, and what they leave. Integers divided by zero give 0.
Tensor trunc_divide(const Operand& a, const Operand& b);
Tensor fmod(const Operand& a, const Operand& b);
Tensor floor_divide(const Operand& a, const Operand& b);
Tensor remainder(const Operand& a, const Operand& b);

/// A NaN wins, and a tie shares the gradient.
Tensor maximum(const Operand& a, const Operand& b);
Tensor minimum(const Operand& a, const Operand& b);

/// Infinities that are given no value become the type's largest and lowest numbers.
Tensor nan_to_num(const Tensor& x, double nan = 0, std::optional<double> above = {}, std::optional<double> below = {});
/// Whether |a - b| <= absolute + relative |b|, or they are the same infinity.
Tensor isclose(const Tensor& a, const Tensor& b, double relative = 1e-5, double absolute = 1e-8,
               bool equal_nan = false);

Tensor logical_not(const Tensor& x);
Tensor not_equal(const Operand& a, const Operand& b);
/// For integers and bool.
Tensor bitwise_and(const Operand& a, const Operand& b);
Tensor bitwise_or(const Operand& a, const Operand& b);
Tensor bitwise_xor(const Operand& a, const Operand& b);

/// log(1 + exp(beta x)) / beta, or x where beta x is above `threshold`.
Tensor softplus(const Tensor& x, double beta = 1, double threshold = 20);
/// scale * (x if it is positive, else alpha * (exp(input_scale * x) - 1)): ELU, SELU and CELU.
Tensor elu(const Tensor& x, double alpha = 1, double scale = 1, double input_scale = 1);
/// A clamp that has no gradient at its bounds.
Tensor hardtanh(const Tensor& x, double low, double high);
Tensor hardsigmoid(const Tensor& x);
Tensor hardswish(const Tensor& x);

/// A leaky ReLU with one slope, or one for each channel of [batch, channels, ...].
Tensor prelu(const Tensor& x, const Tensor& slopes);
/// The first half of an axis, times the sigmoid of the second.
Tensor glu(const Tensor& x, int axis = -1);

}  // namespace kinema
