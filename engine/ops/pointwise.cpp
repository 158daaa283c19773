#include "engine/ops/pointwise.h"

#include <algorithm>

#include "engine/autograd/record.h"
#include "engine/autograd/remake.h"
#include "engine/core/launch.h"
#include "engine/core/map.h"
#include "engine/core/precision.h"

namespace kinema {
namespace {

/// Gets an operand back in backward: a saved tensor, or the number that stood in its place.
struct Restore {
  explicit Restore(const Operand& operand) : number(operand.number) {}
  Operand operator()(const Tensor& saved) const { return saved.defined() ? Operand(saved) : Operand(number); }
  double number;
};

/// `kept`'s tensor, if the gradient of `user` will need it.
Tensor if_needed(const Operand& kept, const Operand& user) {
  return user.tensor.requires_grad() ? kept.tensor : Tensor();
}

/// y = F(x), with `derivative(gradient, x or y)` as its backward.
enum class Keep { input, output };
template <class F>
Tensor unary(const char* op, const Tensor& x, Keep keep, Tensor (*derivative)(const Tensor&, const Tensor&)) {
  const Tensor y = map<F>(op, x);
  return record(op, y, {x}, {keep == Keep::input ? x : y},
                [derivative](Backward& b) { b.give(0, derivative(b.upstream(), b.saved(0))); });
}

/// y = F(x, numbers...), whose backward is Gradient(upstream, x, numbers...). Only the input stays alive.
template <class F, class Gradient, class... Numbers>
Tensor activation(const char* op, const Tensor& x, Numbers... numbers) {
  Tensor y = record(op, map<F>(op, x, numbers...), {x}, {x},
                    [=](Backward& b) { b.give(0, map<Gradient>(op, b.upstream(), b.saved(0), numbers...)); });
  offer_remake(y, {x}, [=](std::span<const Tensor> kept) { return map<F>(op, kept[0], numbers...); });
  return y;
}

template <class Unit>
Tensor gated(const char* op, const Tensor& x, kernels::GatedBackward::Unit unit, Tensor (*activate)(const Tensor&)) {
  require(x.rank() > 0 && x.size(-1) % 2 == 0, op, ": the last axis must have two halves, got ", x);
  const int64_t width = x.size(-1) / 2;
  const auto half = [width](const Tensor& whole, int which) { return whole.narrow(-1, which * width, width); };
  if (x.dtype() == DType::f64 || x.numel() == 0) return half(x, 0) * activate(half(x, 1));

  const auto forward = [=](std::span<const Tensor> in) {
    return map<Unit>(op, half(in[0].detach(), 0), half(in[0].detach(), 1));
  };
  Tensor y = record(op, forward({&x, 1}), {x}, {x}, [unit](Backward& b) {
    const auto rows = [](const Tensor& t) { return t.reshape({-1, t.size(-1)}).contiguous(); };
    const Tensor dx = empty(b.shape(0), b.dtype(0), b.upstream().device());
    launch(dx.device(), kernels::GatedBackward{unit, rows(dx), rows(b.upstream()), rows(b.saved(0))});
    b.give(0, dx);
  });
  offer_remake(y, {x}, forward);
  return y;
}

/// A number is rounded to the 16-bit type that it is compared with, or 0.1 would equal no such tensor.
template <class F>
Tensor compare(const char* op, const Operand& a, const Operand& b) {
  const DType dtype = result_dtype({a, b});
  const auto rounded = [&](const Operand& x) -> Operand {
    if (x.tensor.defined() || !is_half(dtype)) return x;
    const auto number = static_cast<float>(x.number);
    return dtype == DType::bf16 ? static_cast<float>(BFloat16(number)) : static_cast<float>(Float16(number));
  };
  return map_as<F>(op, DType::boolean, rounded(a), rounded(b));
}

/// As a tensor beside `gradient` of at least f32, so that a derivative of several steps is rounded only at its end.
Tensor widened(const Operand& x, const Tensor& gradient) {
  const DType dtype = promote(gradient.dtype(), DType::f32);
  return x.tensor.defined() ? x.tensor.to(dtype) : full({}, x.number, dtype, gradient.device());
}

}  // namespace

Tensor operator+(const Operand& a, const Operand& b) {
  return record("add", map<fn::Add>("add", a, b), {a.tensor, b.tensor}, {}, [](Backward& back) {
    back.give(0, back.upstream());
    back.give(1, back.upstream());
  });
}

Tensor operator-(const Operand& a, const Operand& b) {
  return record("subtract", map<fn::Subtract>("subtract", a, b), {a.tensor, b.tensor}, {}, [](Backward& back) {
    back.give(0, back.upstream());
    if (back.needs(1)) back.give(1, -back.upstream());
  });
}

Tensor operator*(const Operand& a, const Operand& b) {
  return record("multiply", map<fn::Multiply>("multiply", a, b), {a.tensor, b.tensor},
                {if_needed(a, b), if_needed(b, a)}, [a = Restore(a), b = Restore(b)](Backward& back) {
                  if (back.needs(0)) back.give(0, back.upstream() * b(back.saved(1)));
                  if (back.needs(1)) back.give(1, back.upstream() * a(back.saved(0)));
                });
}

Tensor operator/(const Operand& a, const Operand& b) {
  const Tensor y = map<fn::Divide>("divide", a, b);
  // The divisor's gradient needs the quotient, which is made again where it has been rounded to 16 bits.
  const bool remakes = is_half(y.dtype()) && b.tensor.requires_grad();
  return record("divide", y, {a.tensor, b.tensor}, {b.tensor, remakes ? a.tensor : if_needed(y, b)},
                [a = Restore(a), b = Restore(b), remakes](Backward& back) {
                  const Tensor& g = back.upstream();
                  const auto over_b = [&](const Operand& x) {
                    return map_as<fn::Divide>("divide", remakes ? DType::f32 : g.dtype(), x, b(back.saved(0)));
                  };
                  const Tensor scaled = over_b(g);
                  back.give(0, scaled);
                  if (back.needs(1)) back.give(1, -scaled * (remakes ? over_b(a(back.saved(1))) : back.saved(1)));
                });
}

Tensor operator-(const Tensor& x) {
  require(x.dtype() != DType::boolean, "negate: ", x, " has no sign. For its opposite, use equal(x, 0)");
  return x * -1;
}

Tensor pow(const Operand& base, const Operand& exponent) {
  require(is_floating(result_dtype({base, exponent})) || exponent.number >= 0, "pow: integers have no power ",
          exponent.number, ". Convert them to a floating-point type");
  return record("pow", map<fn::Power>("pow", base, exponent), {base.tensor, exponent.tensor},
                {base.tensor, exponent.tensor}, [base = Restore(base), exponent = Restore(exponent)](Backward& b) {
                  const Tensor& g = b.upstream();
                  const Tensor x = widened(base(b.saved(0)), g), p = widened(exponent(b.saved(1)), g);
                  if (b.needs(0)) b.give(0, where(equal(p, 0), 0, g * (p * pow(x, p - 1))));
                  if (b.needs(1)) b.give(1, where(equal(x, 0), 0, g * (pow(x, p) * log(x))));
                });
}

Tensor lerp(const Operand& a, const Operand& b, const Operand& weight) {
  return record("lerp", map<fn::Lerp>("lerp", a, b, weight), {a.tensor, b.tensor, weight.tensor},
                {if_needed(a, weight), if_needed(b, weight), weight.tensor},
                [a = Restore(a), b = Restore(b), weight = Restore(weight)](Backward& back) {
                  const Tensor& g = back.upstream();
                  if (back.needs(0)) back.give(0, lerp(g, 0, weight(back.saved(2))));
                  if (back.needs(1)) back.give(1, g * weight(back.saved(2)));
                  if (back.needs(2))
                    back.give(2, map<fn::ScaledDifference>("lerp", b(back.saved(1)), a(back.saved(0)), g));
                });
}

Tensor operator<(const Operand& a, const Operand& b) { return compare<fn::Less>("less", a, b); }
Tensor operator<=(const Operand& a, const Operand& b) { return compare<fn::LessEqual>("less_equal", a, b); }
Tensor operator>(const Operand& a, const Operand& b) { return b < a; }
Tensor operator>=(const Operand& a, const Operand& b) { return b <= a; }
Tensor equal(const Operand& a, const Operand& b) { return compare<fn::Equal>("equal", a, b); }
Tensor isfinite(const Tensor& x) { return map_as<fn::IsFinite>("isfinite", DType::boolean, x); }

Tensor where(const Tensor& mask, const Operand& a, const Operand& b) {
  require(mask.dtype() == DType::boolean, "where: the mask must be bool, got ", mask);
  const Tensor y = map_as<fn::Where>("where", result_dtype({a, b}), mask, a, b);
  return record("where", y, {a.tensor, b.tensor}, {mask}, [](Backward& back) {
    if (back.needs(0)) back.give(0, where(back.saved(0), back.upstream(), 0));
    if (back.needs(1)) back.give(1, where(back.saved(0), 0, back.upstream()));
  });
}

Tensor clamp(const Tensor& x, double low, double high) {
  require(low <= high, "clamp: the lower bound ", low, " is above the upper bound ", high);
  const Tensor y = map<fn::Clamp>("clamp", x, low, high);
  return record("clamp", y, {x}, {x, y},
                [](Backward& b) { b.give(0, where(equal(b.saved(0), b.saved(1)), b.upstream(), 0)); });
}

Tensor abs(const Tensor& x) {
  if (!is_floating(x.dtype())) return where(x < 0, -x, x);
  return unary<fn::Abs>("abs", x, Keep::input,
                        [](const Tensor& g, const Tensor& x) { return where(x > 0, g, where(x < 0, -g, 0)); });
}

Tensor floor(const Tensor& x) {
  if (!is_floating(x.dtype())) return x.clone();
  return record("floor", map<fn::Floor>("floor", x), {x}, {}, [](Backward& b) { b.give(0, zeros_like(b.upstream())); });
}

Tensor exp(const Tensor& x) {
  return unary<fn::Exp>("exp", x, Keep::output, [](const Tensor& g, const Tensor& y) { return g * y; });
}

Tensor log(const Tensor& x) {
  return unary<fn::Log>("log", x, Keep::input, [](const Tensor& g, const Tensor& x) { return g / x; });
}

Tensor sqrt(const Tensor& x) {
  return unary<fn::Sqrt>("sqrt", x, Keep::output, [](const Tensor& g, const Tensor& y) { return g / (2 * y); });
}

Tensor sin(const Tensor& x) {
  return unary<fn::Sin>("sin", x, Keep::input, [](const Tensor& g, const Tensor& x) { return g * cos(x); });
}

Tensor cos(const Tensor& x) {
  return unary<fn::Cos>("cos", x, Keep::input, [](const Tensor& g, const Tensor& x) { return -g * sin(x); });
}

Tensor relu(const Tensor& x) {
  if (!is_floating(x.dtype())) return where(x < 0, 0, x);
  if (can_be_remade(x)) return activation<fn::Relu, fn::ReluBackward>("relu", x);  // so that neither side is kept
  return unary<fn::Relu>("relu", x, Keep::output,
                         [](const Tensor& g, const Tensor& y) { return map<fn::ReluBackward>("relu", g, y); });
}

Tensor tanh(const Tensor& x) {
  return unary<fn::Tanh>("tanh", x, Keep::output, [](const Tensor& g, const Tensor& y) { return g * (1 - y * y); });
}

Tensor sigmoid(const Tensor& x) {
  return unary<fn::Sigmoid>("sigmoid", x, Keep::output,
                            [](const Tensor& g, const Tensor& y) { return g * y * (1 - y); });
}

Tensor gelu(const Tensor& x) { return activation<fn::Gelu, fn::GeluBackward>("gelu", x); }
Tensor gelu_tanh(const Tensor& x) { return activation<fn::GeluTanh, fn::GeluTanhBackward>("gelu_tanh", x); }
Tensor gelu_sigmoid(const Tensor& x) { return activation<fn::Swish, fn::SwishBackward>("gelu_sigmoid", x, 1.702); }
Tensor silu(const Tensor& x) { return activation<fn::Swish, fn::SwishBackward>("silu", x, 1.0); }
Tensor mish(const Tensor& x) { return activation<fn::Mish, fn::MishBackward>("mish", x); }

Tensor leaky_relu(const Tensor& x, double slope) {
  const auto leak = [slope](const Tensor& value, const Tensor& sign) {
    return map<fn::Leak>("leaky_relu", value, sign, slope);
  };
  Tensor y =
      record("leaky_relu", leak(x, x), {x}, {x}, [=](Backward& b) { b.give(0, leak(b.upstream(), b.saved(0))); });
  offer_remake(y, {x}, [=](std::span<const Tensor> kept) { return leak(kept[0], kept[0]); });
  return y;
}

Tensor swiglu(const Tensor& x) { return gated<fn::Swiglu>("swiglu", x, kernels::GatedBackward::Unit::swiglu, silu); }
Tensor geglu(const Tensor& x) { return gated<fn::Geglu>("geglu", x, kernels::GatedBackward::Unit::geglu, gelu); }

Tensor straight_through(const Tensor& value, const Tensor& source) {
  require(value.shape() == source.shape(), "straight_through: ", value, " and ", source, " differ in shape");
  return record("straight_through", value.detach().to(source.dtype()), {source}, {},
                [](Backward& b) { b.give(0, b.upstream()); });
}

}  // namespace kinema
