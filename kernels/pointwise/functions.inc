// The pointwise functions, written once for every back end and value type.
//
// No include guard: each SIMD target includes this file in its own namespace. V is float, double, int64_t or a vector
// of floats, and the including namespace supplies select, exp, log, sqrt, tanh, erf, sine, cosine, abs,
// floor and pow for it.
// To add a function, write its struct and append it to the list at the end.

template <int Arity, bool Integers = false>
struct Function {
  static constexpr int kArity = Arity;
  static constexpr bool kIntegers = Integers;  ///< also defined for V = int64_t
};

#define KINEMA_APPLY \
  template <class V> \
  KINEMA_HOST_DEVICE static V apply

// clang-format off
struct Copy : Function<1, true> { KINEMA_APPLY(V x) { return x; } };
struct Add : Function<2, true> { KINEMA_APPLY(V a, V b) { return a + b; } };
struct Subtract : Function<2, true> { KINEMA_APPLY(V a, V b) { return a - b; } };
struct Multiply : Function<2, true> { KINEMA_APPLY(V a, V b) { return a * b; } };
struct Divide : Function<2> { KINEMA_APPLY(V a, V b) { return a / b; } };
struct Power : Function<2, true> { KINEMA_APPLY(V a, V b) { return pow(a, b); } };
struct Lerp : Function<3> { KINEMA_APPLY(V a, V b, V weight) { return (V(1) - weight) * a + weight * b; } };
struct SquaredDifference : Function<2> { KINEMA_APPLY(V a, V b) { return (a - b) * (a - b); } };
struct ScaledDifference : Function<3> { KINEMA_APPLY(V a, V b, V scale) { return (a - b) * scale; } };

struct Less : Function<2, true> { KINEMA_APPLY(V a, V b) { return select(a < b, V(1), V(0)); } };
struct LessEqual : Function<2, true> { KINEMA_APPLY(V a, V b) { return select(a <= b, V(1), V(0)); } };
struct Equal : Function<2, true> { KINEMA_APPLY(V a, V b) { return select(a == b, V(1), V(0)); } };
struct IsFinite : Function<1> { KINEMA_APPLY(V x) { return select(x * V(0) == V(0), V(1), V(0)); } };
struct Where : Function<3, true> { KINEMA_APPLY(V mask, V a, V b) { return select(mask == V(0), b, a); } };

// A NaN in x passes through, so that a diverged run is noticed.
struct Clamp : Function<3> {
  KINEMA_APPLY(V x, V low, V high) { return select(x < low, low, select(high < x, high, x)); }
};
struct Relu : Function<1> { KINEMA_APPLY(V x) { return select(x < V(0), V(0), x); } };
struct ReluBackward : Function<2> { KINEMA_APPLY(V grad, V y) { return select(y <= V(0), V(0), grad); } };

struct Abs : Function<1> { KINEMA_APPLY(V x) { return abs(x); } };
struct Floor : Function<1> { KINEMA_APPLY(V x) { return floor(x); } };
struct Exp : Function<1> { KINEMA_APPLY(V x) { return exp(x); } };
struct Log : Function<1> { KINEMA_APPLY(V x) { return log(x); } };
struct Sqrt : Function<1> { KINEMA_APPLY(V x) { return sqrt(x); } };
struct Tanh : Function<1> { KINEMA_APPLY(V x) { return tanh(x); } };
struct Sin : Function<1> { KINEMA_APPLY(V x) { return sine(x); } };
struct Cos : Function<1> { KINEMA_APPLY(V x) { return cosine(x); } };
struct Sigmoid : Function<1> { KINEMA_APPLY(V x) { return V(1) / (V(1) + exp(V(-1) * x)); } };

// x * sigmoid(slope * x): SiLU at slope 1, the sigmoid approximation of GELU at 1.702.
struct Swish : Function<2> { KINEMA_APPLY(V x, V slope) { return x * Sigmoid::apply(slope * x); } };
struct SwishBackward : Function<3> {
  KINEMA_APPLY(V grad, V x, V slope) {
    const V gate = Sigmoid::apply(slope * x);
    return grad * gate * (V(1) + slope * x * (V(1) - gate));
  }
};

// x times the standard normal distribution function at x.
struct Gelu : Function<1> { KINEMA_APPLY(V x) { return x * (V(0.5) + V(0.5) * erf(x * V(0.7071067811865476))); } };
struct GeluBackward : Function<2> {
  KINEMA_APPLY(V grad, V x) {
    const V z = x * V(0.7071067811865476);
    return grad * (V(0.5) + V(0.5) * erf(z) + x * V(0.3989422804014327) * exp(V(0) - z * z));
  }
};

// GELU's approximation by tanh, written as x * sigmoid(2 sqrt(2 / pi) (x + 0.044715 x^3)).
struct GeluTanh : Function<1> {
  KINEMA_APPLY(V x) { return Swish::apply(x, V(1.5957691216057308) + V(0.07135481627260025) * x * x); }
};
struct GeluTanhBackward : Function<2> {
  KINEMA_APPLY(V grad, V x) {
    const V linear = V(1.5957691216057308) * x, cubic = V(0.07135481627260025) * x * x * x;
    const V s = Sigmoid::apply(linear + cubic);
    return grad * s * (V(1) + (V(1) - s) * (linear + V(3) * cubic));
  }
};

// x * tanh(softplus(x)). With e = exp(x), that tanh is n / (n + 2) for n = e (e + 2), and rounds to 1 from x = 20 on.
struct Mish : Function<1> {
  KINEMA_APPLY(V x) {
    const V e = exp(select(V(20) < x, V(20), x)), n = e * (e + V(2));
    return x * (n / (n + V(2)));
  }
};
struct MishBackward : Function<2> {
  KINEMA_APPLY(V grad, V x) {
    const V e = exp(select(V(20) < x, V(20), x)), n = e * (e + V(2)), inverse = V(1) / (n + V(2));
    return grad * inverse * (n + x * V(4) * e * (e + V(1)) * inverse);
  }
};

// x where `sign` is positive, else slope * x. With sign = x it is the leaky ReLU, and with a gradient for x its backward.
struct Leak : Function<3> { KINEMA_APPLY(V x, V sign, V slope) { return select(V(0) < sign, x, slope * x); } };

// value * activation(gate). `Backward` is the activation's.
struct Swiglu : Function<2> {
  KINEMA_APPLY(V value, V gate) { return value * Swish::apply(gate, V(1)); }
  struct Backward { KINEMA_APPLY(V grad, V gate) { return SwishBackward::apply(grad, gate, V(1)); } };
};
struct Geglu : Function<2> {
  KINEMA_APPLY(V value, V gate) { return value * Gelu::apply(gate); }
  using Backward = GeluBackward;
};
// clang-format on

#undef KINEMA_APPLY

using Functions = TypeList<Copy, Add, Subtract, Multiply, Divide, Power, Lerp, SquaredDifference, ScaledDifference,
                           Less, LessEqual, Equal, IsFinite, Where, Clamp, Relu, ReluBackward, Abs, Floor, Exp, Log,
                           Sqrt, Tanh, Sigmoid, Swish, SwishBackward, Sin, Cos, Gelu, GeluBackward, Mish, MishBackward,
                           Leak, Swiglu, Geglu, GeluTanh, GeluTanhBackward>;
