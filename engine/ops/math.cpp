#include "engine/ops/math.h"

#include <numbers>

#include "engine/autograd/record.h"
#include "engine/core/launch.h"
#include "engine/core/layout.h"
#include "engine/core/map.h"
#include "engine/ops/one_pass.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/wide.h"
#include "kernels/special/special.h"

namespace kinema {
namespace {

using F = kernels::Special::Function;
using Formula = kernels::Formula::Function;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Launches a contract of flat views, on tensors of one wide type. Not recorded.
template <class Call, class... Others>
Tensor on_elements(const char* op, typename Call::Function function, const Tensor& a, const Tensor& b,
                   const Others&... others) {
  const Dims shape = b.defined() ? broadcast_shapes(op, a.shape(), b.shape()) : a.shape();
  Tensor out = empty_like(a.shape() == shape ? a : a.detach().expand(shape));
  const Dims flat{out.numel()};
  if (flat[0] == 0) return out;
  const auto like_out = [&](const Tensor& x) {
    const bool is_alike = x.shape() == shape && has_strides(x, out.strides());
    return is_alike ? x : laid_out(x.detach().expand(shape), out.strides(), out.dtype());
  };
  const bool is_single = b.defined() && b.numel() == 1;
  const Tensor first = like_out(a), second = !b.defined() || is_single ? b : like_out(b);
  Call call{function, out.viewed_as(flat), first.viewed_as(flat), second.viewed_as(flat), others...};
  if (is_single) call.b.strides[0] = 0;
  launch(common_device(op, {a, b}), call);
  return out;
}

Tensor special(const char* op, F function, const Tensor& a, const Tensor& b = {}) {
  return on_elements<kernels::Special>(op, function, a, b);
}

/// For tensors that have one pass.
Tensor formula(const char* op, Formula function, const Tensor& a, const Tensor& b = {},
               const std::array<double, 3>& numbers = {}) {
  const std::array narrow{static_cast<float>(numbers[0]), static_cast<float>(numbers[1]),
                          static_cast<float>(numbers[2])};
  return on_elements<kernels::Formula>(op, function, a, b, narrow);
}

/// `value` is unrecorded, and `slope` is the derivative at x. Both see f32 or f64.
template <class Value, class Slope>
Tensor with_slope(const char* op, const Tensor& x, const Value& value, const Slope& slope) {
  return record(op, in_wide_real(x.detach(), value), {x}, {x},
                [slope](Backward& b) { b.give(0, wide_real(b.upstream()) * slope(wide_real(b.saved(0)))); });
}

Tensor elementary(const char* op, F function, const Tensor& x, Tensor (*slope)(const Tensor&)) {
  return with_slope(
      op, x, [&](const Tensor& wide) { return special(op, function, wide); }, slope);
}

/// The result of a function that is constant between its steps.
Tensor stepwise(const char* op, const Tensor& y, const Tensor& a, const Tensor& b = {}) {
  return record(op, y, {a, b}, {}, [](Backward& back) {
    for (int i : {0, 1}) {
      if (back.needs(i)) back.accumulator(i);
    }
  });
}

/// Two operands as tensors of the wide type for `dtype`, to which tensors are first rounded.
struct Pair {
  Pair(const char* op, const Operand& first, const Operand& second, bool is_real = false)
      : dtype(is_real ? real_type(result_dtype({first, second})) : result_dtype({first, second})) {
    require(first.tensor.defined() || second.tensor.defined(), op, ": at least one argument must be a tensor");
    const Device device = common_device(op, {first.tensor, second.tensor});
    const auto wide = [&](const Operand& x) {
      return (x.tensor.defined() ? x.tensor.to(dtype) : full({}, x.number, dtype, device)).to(wide_type(dtype));
    };
    a = wide(first);
    b = wide(second);
  }

  DType dtype;
  Tensor a, b;
};

Tensor truncated_quotient(const Tensor& a, const Tensor& b) {
  return is_floating(a.dtype()) ? trunc(a / b) : special("divide", F::trunc_divide, a, b);
}

Tensor floored_quotient(const Tensor& a, const Tensor& b) {
  return has_one_pass(a) ? formula("floor_divide", Formula::floor_divide, a, b)
                         : special("floor_divide", F::floor_divide, a, b);
}

/// `rest` is a - quotient(a, b) * b.
Tensor record_rest(const char* op, const Tensor& rest, const Pair& pair,
                   Tensor (*quotient)(const Tensor&, const Tensor&)) {
  const auto backward = [quotient](Backward& b) {
    b.give(0, b.upstream());
    if (b.needs(1)) b.give(1, -b.upstream() * quotient(b.saved(0), b.saved(1)));
  };
  const bool keeps = pair.b.requires_grad();
  return record(op, rest, {pair.a, pair.b}, {keeps ? pair.a : Tensor(), keeps ? pair.b : Tensor()}, backward)
      .to(pair.dtype);
}

Tensor extreme(const char* op, const Operand& first, const Operand& second, bool largest) {
  const Pair pair(op, first, second);
  const Tensor a = pair.a.detach(), b = pair.b.detach();
  const auto loses = [largest](const Tensor& x, const Tensor& y) { return largest ? x < y : y < x; };
  Tensor y;
  if (has_one_pass(a) && a.shape() == b.shape()) {
    y = formula(op, largest ? Formula::maximum : Formula::minimum, a, b);
  } else if (is_floating(a.dtype())) {
    y = largest ? map<fn::Clamp>(op, a, b, kInfinity) : map<fn::Clamp>(op, a, -kInfinity, b);
    if (second.tensor.defined() || std::isnan(second.number)) y = where(equal(b, b), y, b);
  } else {
    y = where(loses(a, b), b, a);
  }
  const auto backward = [loses](Backward& back) {
    const Tensor share = where(equal(back.saved(0), back.saved(1)), back.upstream() / 2, back.upstream());
    for (int i : {0, 1}) {
      if (back.needs(i)) back.give(i, where(loses(back.saved(i), back.saved(1 - i)), 0, share));
    }
  };
  return record(op, y, {pair.a, pair.b}, {a, b}, backward).to(pair.dtype);
}

Tensor bitwise(const char* op, F function, const Operand& a, const Operand& b) {
  const DType dtype = result_dtype({a, b});
  require(!is_floating(dtype), op, ": expected integers or bool, got ", dtype);
  if (dtype == DType::boolean) {  // a chain can take these, but alone the bytes are quicker
    if (compiler::Trace::on(a.tensor.device()) == nullptr) return special(op, function, a.tensor, b.tensor);
    return function == F::bitwise_and ? a * b : function == F::bitwise_or ? a + b : a - b;
  }
  const Pair pair(op, a, b);
  return special(op, function, pair.a, pair.b).to(dtype);
}

double largest_number(DType dtype) {
  if (is_half(dtype)) return dtype == DType::bf16 ? 0x1.fep127 : 65504;
  return dtype == DType::f32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
}

}  // namespace

Tensor rsqrt(const Tensor& x) {
  return with_slope(
      "rsqrt", x, [](const Tensor& x) { return has_one_pass(x) ? formula("rsqrt", Formula::rsqrt, x) : 1 / sqrt(x); },
      [](const Tensor& x) { return -0.5 / (x * sqrt(x)); });
}

Tensor power(const Operand& base, const Operand& exponent) {
  const Tensor& x = base.tensor;
  if (!x.defined() || exponent.tensor.defined() || !is_floating(x.dtype())) return pow(base, exponent);
  if (exponent.number == 2) return x * x;
  if (exponent.number == 3) return in_wide_real(x, [](const Tensor& x) { return x * x * x; });
  if (exponent.number == -1) return 1 / x;
  if (exponent.number == 0.5) return sqrt(x);
  return exponent.number == -0.5 ? rsqrt(x) : pow(base, exponent);
}

Tensor log1p(const Tensor& x) {
  return elementary("log1p", F::log1p, x, [](const Tensor& x) { return 1 / (1 + x); });
}

Tensor expm1(const Tensor& x) { return elementary("expm1", F::expm1, x, exp); }

Tensor log2(const Tensor& x) {
  return in_wide_real(x, [](const Tensor& x) { return log(x) / std::numbers::ln2; });
}

Tensor log10(const Tensor& x) {
  return in_wide_real(x, [](const Tensor& x) { return log(x) / std::numbers::ln10; });
}

Tensor logaddexp(const Tensor& a, const Tensor& b) {
  const Pair pair("logaddexp", a, b, /*is_real=*/true);
  const Tensor x = pair.a.detach(), y = pair.b.detach(), gap = where(equal(x, y), 0, x - y);  // infinities too
  const auto backward = [](Backward& back) {
    if (back.needs(0)) back.give(0, back.upstream() * sigmoid(back.saved(0)));
    if (back.needs(1)) back.give(1, back.upstream() * sigmoid(-back.saved(0)));
  };
  return record("logaddexp", maximum(x, y) + log1p(exp(-abs(gap))), {pair.a, pair.b}, {gap}, backward).to(pair.dtype);
}

Tensor xlogy(const Operand& x, const Operand& y) {
  const Pair pair("xlogy", x, y, /*is_real=*/true);
  const Tensor has_no_logarithm = (pair.b <= 0) + equal(pair.b, kInfinity);
  return (pair.a * log(where(equal(pair.a, 0) * has_no_logarithm, 1, pair.b))).to(pair.dtype);
}

Tensor logit(const Tensor& p, std::optional<double> margin) {
  return in_wide_real(p, [&](const Tensor& wide) {
    const Tensor inside = margin ? where(wide < *margin, *margin, clamp(wide, -kInfinity, 1 - *margin)) : wide;
    return log(inside / (1 - inside));
  });
}

Tensor erf(const Tensor& x) {
  return elementary("erf", F::erf, x, [](const Tensor& x) { return 2 * std::numbers::inv_sqrtpi * exp(-x * x); });
}

Tensor erfinv(const Tensor& x) {
  return elementary("erfinv", F::erfinv, x,
                    [](const Tensor& x) { return exp(power(erfinv(x), 2)) / (2 * std::numbers::inv_sqrtpi); });
}

Tensor tan(const Tensor& x) {
  return with_slope(
      "tan", x, [](const Tensor& x) { return sin(x) / cos(x); }, [](const Tensor& x) { return 1 / power(cos(x), 2); });
}

Tensor sinc(const Tensor& x) {
  return in_wide_real(x, [](const Tensor& x) {
    const Tensor is_zero = equal(x, 0), angle = where(is_zero, 1, x * std::numbers::pi);
    return where(is_zero, 1, sin(angle) / angle);
  });
}

Tensor asin(const Tensor& x) {
  return elementary("asin", F::asin, x, [](const Tensor& x) { return rsqrt((1 - x) * (1 + x)); });
}

Tensor acos(const Tensor& x) {
  return elementary("acos", F::acos, x, [](const Tensor& x) { return -rsqrt((1 - x) * (1 + x)); });
}

Tensor atan(const Tensor& x) {
  return elementary("atan", F::atan, x, [](const Tensor& x) { return 1 / (1 + x * x); });
}

Tensor atan2(const Operand& y, const Operand& x) {
  const Pair pair("atan2", y, x, /*is_real=*/true);
  const auto backward = [](Backward& b) {
    const Tensor square = power(b.saved(0), 2) + power(b.saved(1), 2);
    const Tensor scaled = where(equal(square, 0), 0, b.upstream() / square);
    if (b.needs(0)) b.give(0, scaled * b.saved(1));
    if (b.needs(1)) b.give(1, -scaled * b.saved(0));
  };
  return record("atan2", special("atan2", F::atan2, pair.a, pair.b), {pair.a, pair.b}, {pair.a, pair.b}, backward)
      .to(pair.dtype);
}

Tensor hypot(const Operand& a, const Operand& b) {
  const Pair pair("hypot", a, b, /*is_real=*/true);
  const Tensor length = special("hypot", F::hypot, pair.a, pair.b);
  const auto backward = [](Backward& back) {
    for (int i : {0, 1}) {
      if (back.needs(i)) back.give(i, back.upstream() * (back.saved(i) / back.saved(2)));
    }
  };
  return record("hypot", length, {pair.a, pair.b}, {pair.a, pair.b, length}, backward).to(pair.dtype);
}

Tensor sinh(const Tensor& x) { return elementary("sinh", F::sinh, x, cosh); }

Tensor cosh(const Tensor& x) {
  return with_slope(
      "cosh", x, [](const Tensor& x) { return hypot(sinh(x), 1); }, [](const Tensor& x) { return sinh(x); });
}

Tensor asinh(const Tensor& x) {
  return elementary("asinh", F::asinh, x, [](const Tensor& x) { return 1 / hypot(x, 1); });
}

Tensor acosh(const Tensor& x) {
  return elementary("acosh", F::acosh, x, [](const Tensor& x) { return rsqrt((x - 1) * (x + 1)); });
}

Tensor atanh(const Tensor& x) {
  return elementary("atanh", F::atanh, x, [](const Tensor& x) { return 1 / ((1 - x) * (1 + x)); });
}

Tensor sign(const Tensor& x) {
  if (has_one_pass(x)) return stepwise("sign", formula("sign", Formula::sign, x), x);
  return stepwise("sign", map_as<fn::Subtract>("sign", x.dtype(), x > 0, x < 0), x);
}

Tensor ceil(const Tensor& x) {
  if (has_one_pass(x)) return stepwise("ceil", formula("ceil", Formula::ceil, x), x);
  return is_floating(x.dtype()) ? stepwise("ceil", -floor(-x.detach()), x) : x.clone();
}

Tensor trunc(const Tensor& x) {
  if (has_one_pass(x)) return stepwise("trunc", formula("trunc", Formula::trunc, x), x);
  const Tensor value = x.detach();
  return is_floating(x.dtype()) ? stepwise("trunc", where(value < 0, ceil(value), floor(value)), x) : x.clone();
}

Tensor round(const Tensor& x) {
  if (!is_floating(x.dtype())) return x.clone();
  return stepwise("round", special("round", F::rint, wide_real(x.detach())).to(x.dtype()), x);
}

Tensor trunc_divide(const Operand& a, const Operand& b) {
  const Pair pair("trunc_divide", a, b);
  const Tensor x = pair.a.detach(), y = pair.b.detach();
  const Tensor quotient = is_half(pair.dtype) ? trunc((x / y).to(pair.dtype)) : truncated_quotient(x, y);
  return stepwise("trunc_divide", quotient.to(pair.dtype), a.tensor, b.tensor);
}

Tensor floor_divide(const Operand& a, const Operand& b) {
  const Pair pair("floor_divide", a, b);
  return stepwise("floor_divide", floored_quotient(pair.a.detach(), pair.b.detach()).to(pair.dtype), a.tensor,
                  b.tensor);
}

Tensor fmod(const Operand& a, const Operand& b) {
  const Pair pair("fmod", a, b);
  return record_rest("fmod", special("fmod", F::fmod, pair.a, pair.b), pair, truncated_quotient);
}

Tensor remainder(const Operand& a, const Operand& b) {
  const Pair pair("remainder", a, b);
  const Tensor rest = has_one_pass(pair.a) ? formula("remainder", Formula::remainder, pair.a, pair.b)
                                           : special("remainder", F::remainder, pair.a, pair.b);
  return record_rest("remainder", rest, pair, floored_quotient);
}

Tensor maximum(const Operand& a, const Operand& b) { return extreme("maximum", a, b, /*largest=*/true); }
Tensor minimum(const Operand& a, const Operand& b) { return extreme("minimum", a, b, /*largest=*/false); }

Tensor nan_to_num(const Tensor& x, double nan, std::optional<double> above, std::optional<double> below) {
  if (!is_floating(x.dtype())) return x.clone();
  const Tensor bounded = where(equal(x, kInfinity), above.value_or(largest_number(x.dtype())),
                               where(equal(x, -kInfinity), below.value_or(-largest_number(x.dtype())), x));
  return where(equal(x, x), bounded, nan);
}

Tensor isclose(const Tensor& a, const Tensor& b, double relative, double absolute, bool equal_nan) {
  require(a.dtype() == b.dtype(), "isclose: the types of ", a, " and ", b, " differ");
  require(relative >= 0 && absolute >= 0, "isclose: the tolerances must not be negative, got ", relative, " and ",
          absolute);
  const Tensor x = a.detach().to(is_floating(a.dtype()) ? a.dtype() : DType::f64), y = b.detach().to(x.dtype()),
               gap = abs(x - y);
  const Tensor close = bitwise_or(equal(a, b), bitwise_and(isfinite(gap), gap <= absolute + abs(relative * y)));
  return equal_nan ? bitwise_or(close, bitwise_and(not_equal(x, x), not_equal(y, y))) : close;
}

Tensor logical_not(const Tensor& x) {
  if (x.dtype() != DType::boolean || compiler::Trace::on(x.device()) != nullptr) return equal(x, 0);
  return special("logical_not", F::flip_truth, x);
}

Tensor not_equal(const Operand& a, const Operand& b) {
  Tensor truths = equal(a, b);
  if (truths.numel() == 0 || compiler::Trace::on(truths.device()) != nullptr) return equal(truths, 0);
  const kernels::View flat = truths.viewed_as({truths.numel()});
  launch(truths.device(), kernels::Special{F::flip_truth, flat, flat});
  return truths;
}

Tensor bitwise_and(const Operand& a, const Operand& b) { return bitwise("bitwise_and", F::bitwise_and, a, b); }
Tensor bitwise_or(const Operand& a, const Operand& b) { return bitwise("bitwise_or", F::bitwise_or, a, b); }
Tensor bitwise_xor(const Operand& a, const Operand& b) { return bitwise("bitwise_xor", F::bitwise_xor, a, b); }

Tensor softplus(const Tensor& x, double beta, double threshold) {
  return with_slope(
      "softplus", x,
      [=](const Tensor& x) {
        if (has_one_pass(x)) return formula("softplus", Formula::softplus, x, {}, {beta, threshold});
        const Tensor z = x * beta;
        return where(z > threshold, x, log1p(exp(clamp(z, -kInfinity, threshold))) / beta);
      },
      [=](const Tensor& x) { return where(x * beta > threshold, 1, sigmoid(x * beta)); });
}

Tensor elu(const Tensor& x, double alpha, double scale, double input_scale) {
  return with_slope(
      "elu", x,
      [=](const Tensor& x) {
        if (has_one_pass(x)) return formula("elu", Formula::elu, x, {}, {alpha, scale, input_scale});
        return where(x > 0, x * scale, expm1(clamp(x, -kInfinity, 0) * input_scale) * (alpha * scale));
      },
      [=](const Tensor& x) { return where(x > 0, scale, exp(x * input_scale) * (alpha * scale * input_scale)); });
}

Tensor hardtanh(const Tensor& x, double low, double high) {
  require(low <= high, "hardtanh: the lower bound ", low, " is above the upper bound ", high);
  if (!is_floating(x.dtype())) return where(x < low, low, where(x > high, high, x.to(DType::f64))).to(x.dtype());
  return record("hardtanh", clamp(x.detach(), low, high), {x}, {x}, [=](Backward& b) {
    b.give(0, where(b.saved(0) <= low, 0, where(b.saved(0) >= high, 0, b.upstream())));
  });
}

Tensor hardsigmoid(const Tensor& x) {
  return in_wide_real(x, [](const Tensor& x) { return hardtanh(x + 3, 0, 6) / 6; });
}

Tensor hardswish(const Tensor& x) {
  return with_slope(
      "hardswish", x,
      [](const Tensor& x) {
        return has_one_pass(x) ? formula("hardswish", Formula::hardswish, x) : x * hardsigmoid(x);
      },
      [](const Tensor& x) { return where(x <= -3, 0, where(x >= 3, 1, x / 3 + 0.5)); });
}

Tensor prelu(const Tensor& x, const Tensor& slopes) {
  const bool is_shared = slopes.numel() == 1;
  require(slopes.rank() <= 1 && (is_shared || (x.rank() > 1 && slopes.numel() == x.size(1))),
          "prelu: expected one slope, or one for each channel of ", x, ", got ", slopes);
  return where(x > 0, x, x * (is_shared ? slopes.reshape({}) : along(slopes, 1, x.rank())));
}

Tensor glu(const Tensor& x, int axis) {
  require(x.rank() > 0 && x.size(axis) % 2 == 0, "glu: axis ", axis, " of ", x, " has no two halves");
  const int64_t half = x.size(axis) / 2;
  return x.narrow(axis, 0, half) * sigmoid(x.narrow(axis, half, half));
}

}  // namespace kinema
