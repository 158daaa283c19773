// The pointwise functions on vectors of floats.
#include "kernels/pointwise/cpu.h"
#include "kernels/pointwise/pointwise.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pointwise/cpu_vector.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd_tile.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {
namespace {

/// e^(exponent ln base), for a positive base. In f64, since the exponential magnifies the logarithm's error.
HWY_INLINE Floats positive_pow(Floats base, Floats exponent) {
  const hn::Half<FloatTag> narrow;
  const hn::ScalableTag<double> wide;
  const auto of_half = [&](auto x, auto p) KINEMA_INLINE {
    const auto logarithm = hn::Mul(hn::PromoteTo(wide, p), hn::Log(wide, hn::PromoteTo(wide, x)));
    return hn::DemoteTo(narrow, hn::Exp(wide, hn::Clamp(logarithm, hn::Set(wide, -200), hn::Set(wide, 200))));
  };
  return hn::Combine(FloatTag(), of_half(hn::UpperHalf(narrow, base.raw), hn::UpperHalf(narrow, exponent.raw)),
                     of_half(hn::LowerHalf(narrow, base.raw), hn::LowerHalf(narrow, exponent.raw)));
}

HWY_NOINLINE Floats pow(Floats base, Floats exponent) {
  const Mask is_whole = floor(exponent) == exponent, is_even = floor(exponent * 0.5F) * 2.0F == exponent;
  const Mask is_regular =
      hn::And(Floats(0.0F) < select(is_whole, abs(base), base), abs(base) + abs(exponent) < kInfinity);
  const Floats regular = hn::CopySign(positive_pow(abs(base), exponent).raw, zero_where(is_even, base).raw);
  if (hn::AllTrue(FloatTag(), is_regular)) return regular;
  float results[kLanes], bases[kLanes], exponents[kLanes];
  store(results, select(is_regular, regular, std::numeric_limits<float>::quiet_NaN()));
  store(bases, base);
  store(exponents, exponent);
  for (int i = 0; i < kLanes; ++i) {
    if (std::isnan(results[i])) results[i] = std::pow(bases[i], exponents[i]);
  }
  return load(results);
}

/// Highway's sine and cosine hold only for angles up to 39,000. The lanes beyond that are taken from `exact`.
HWY_INLINE Floats with_large_angles(Floats x, Floats regular, float (*exact)(float)) {
  const Mask is_regular = abs(x) <= 39000.0F;
  if (hn::AllTrue(FloatTag(), is_regular)) return regular;
  float lanes[kLanes];
  store(lanes, x);
  for (float& lane : lanes) lane = exact(lane);
  return select(is_regular, regular, load(lanes));
}

HWY_INLINE Floats sine(Floats x) { return with_large_angles(x, hn::Sin(FloatTag(), x.raw), sinf); }
HWY_INLINE Floats cosine(Floats x) { return with_large_angles(x, hn::Cos(FloatTag(), x.raw), cosf); }

/// Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7.
HWY_INLINE Floats erf(Floats x) {
  const Floats t = Floats(1.0F) / multiply_add(abs(x), 0.3275911F, 1.0F);
  Floats series = multiply_add(t, 1.061405429F, -1.453152027F);
  series = multiply_add(series, t, 1.421413741F);
  series = multiply_add(series, t, -0.284496736F);
  series = multiply_add(series, t, 0.254829592F);
  return hn::CopySign((Floats(1.0F) - series * t * exp(Floats(0.0F) - x * x)).raw, x.raw);
}

#if HWY_TARGET == HWY_AVX3
/// Floats whose quotients and exponentials are within 1e-4, a fortieth of a step of bf16, for half the work.
struct Rough : Floats {
  HWY_INLINE Rough(Floats x) : Floats(x) {}
  HWY_INLINE explicit Rough(float x) : Floats(x) {}
};

HWY_INLINE Rough operator+(Rough a, Rough b) { return Floats(a) + Floats(b); }
HWY_INLINE Rough operator-(Rough a, Rough b) { return Floats(a) - Floats(b); }
HWY_INLINE Rough operator*(Rough a, Rough b) { return Floats(a) * Floats(b); }
HWY_INLINE Rough operator/(Rough a, Rough b) { return Floats(a) * hn::ApproximateReciprocal(b.raw); }
HWY_INLINE Rough exp(Rough x) { return exp2</*kRough=*/true>(at_most(Floats(x) * kLog2E, kExp2Limit)); }

/// As 2 / (1 + 2^-p(x)) - 1, with p fitted by minimax on [0, 3.5] to 4e-5. Beyond that p is linear.
HWY_INLINE Rough erf(Rough x) {
  const Floats square = at_most(x * x, 12.25F);
  const Floats slope = multiply_add(multiply_add(square, 5.154677e-3F, -0.3003148F), square, -3.255134F);
  const Floats power = exp2</*kRough=*/true>(at_most(slope * Floats(x), kExp2Limit));
  return multiply_add(hn::ApproximateReciprocal((power + 1.0F).raw), 2.0F, -1.0F);
}
#endif

using HWY_NAMESPACE::exp;

#include "kernels/pointwise/functions.inc"

/// One row of a tile's operands.
template <class F>
struct Row {
  Span out, a, b, c;

  HWY_INLINE Row(const Rows* operands, int64_t row)
      : out(at(operands[0], row)),
        a(at(operands[1], row)),
        b(at(operands[std::min(2, F::kArity)], row)),
        c(at(operands[F::kArity], row)) {}

  HWY_INLINE static Span at(const Rows& rows, int64_t row) { return Span(rows.data, rows.dtype) + row * rows.stride; }

  template <class V>
  HWY_INLINE V result(int64_t i, int count = kLanes) const {
    if constexpr (F::kArity == 1) {
      return F::apply(V(a.load(i, count)));
    } else if constexpr (F::kArity == 2) {
      return F::apply(V(a.load(i, count)), V(b.load(i, count)));
    } else {
      return F::apply(V(a.load(i, count)), V(b.load(i, count)), V(c.load(i, count)));
    }
  }
};

template <class F>
HWY_NOINLINE HWY_FLATTEN void apply_to_tile(const Rows* operands, int64_t rows, int64_t columns) {
  for (int64_t index = 0; index < rows; ++index) {
    const Row<F> row(operands, index);
    const auto apply = [&](int64_t i, int count)
                           KINEMA_INLINE { row.out.store(i, row.template result<Floats>(i, count), count); };
    if (kUsualType != DType::f32 && all_of_type(DType::f32, row.out, row.a, row.b, row.c)) {
      for_each_vector(columns, apply);  // a copy of the loop with no tests of type
    } else {
      for_each_vector(columns, all_usual(row.out, row.a), apply);
    }
  }
}

/// The activations are bound by their arithmetic unless they are rough.
template <class F, class... Listed>
constexpr bool kIsAmong = (std::is_same_v<F, Listed> || ...);
template <class F>
constexpr bool kIsActivation =
    kIsAmong<F, Swish, SwishBackward, Gelu, GeluBackward, GeluTanh, GeluTanhBackward, Swiglu, Geglu>;

template <class F>
KINEMA_INTERLEAVED void apply_activation(const Rows* operands, int64_t rows, int64_t columns) {
#if HWY_TARGET == HWY_AVX3
  static const bool has_pairs = packs_pairs(DType::bf16);
  if (has_pairs && operands[0].dtype == DType::bf16 && operands[1].dtype == DType::bf16) {
    for (int64_t index = 0; index < rows; ++index) {
      Row<F> row(operands, index);
      row.out = {row.out.data(), DType::bf16}, row.a = {row.a.data(), DType::bf16};  // now known to the compiler
      constexpr int kTwice = 2 * kLanes;
      int64_t i = 0;
      for (; i + kTwice <= columns; i += kTwice) {
        row.out.prefetch(i);
        row.a.prefetch(i);
        if (F::kArity > 1) row.b.prefetch(i);
        if (F::kArity > 2) row.c.prefetch(i);
        store(static_cast<float*>((row.out + i).data()),
              rounded_pairs(row.template result<Rough>(i), row.template result<Rough>(i + kLanes)));
      }
      for_each_vector(columns - i, [&](int64_t j, int count) KINEMA_INLINE {
        row.out.store(i + j, row.template result<Rough>(i + j, count), count);
      });
    }
    return;
  }
#endif
  // The rough loop has taken bf16 wherever that is the usual type.
  for (int64_t index = 0; index < rows; ++index) {
    const Row<F> row(operands, index);
    for_each_vector_abreast(
        columns, all_of_type(DType::f32, row.out, row.a, row.b, row.c),
        [&](int64_t i, int count) KINEMA_INLINE {
          row.a.prefetch(i);
          return row.template result<Floats>(i, count);
        },
        [&](int64_t i, int count, Floats result) KINEMA_INLINE {
          row.out.prefetch(i);
          row.out.store(i, result, count);
        });
  }
}

template <class F>
constexpr TileFunction tile_function() {
  if constexpr (kIsActivation<F>) return apply_activation<F>;
  return apply_to_tile<F>;
}

template <class... F>
TileFunction pick(TypeList<F...>, int function) {
  static constexpr TileFunction kTable[] = {tile_function<F>()...};
  return kTable[function];
}

/// The two halves of the gradient share the gate's exponential.
template <class Unit, class V>
KINEMA_INTERLEAVED void differentiate_gated_rows(const GatedBackward& call, int64_t begin, int64_t end) {
  struct Gradients {
    Floats value, gate;
  };
  constexpr DType kUsual = std::is_same_v<V, Floats> ? DType::f32 : DType::bf16;
  const int64_t width = call.dy.size(1);
  for (int64_t row = begin; row < end; ++row) {
    const Span dx = Span(call.dx) + 2 * row * width, dy = Span(call.dy) + row * width,
               x = Span(call.x) + 2 * row * width;
    for_each_vector_abreast(
        width, all_of_type(kUsual, dx, dy, x),
        [&](int64_t i, int count) KINEMA_INLINE {
          dy.prefetch(i);
          const V grad(dy.load(i, count)), value(x.load(i, count)), gate(x.load(width + i, count));
          return Gradients{Unit::apply(grad, gate), Unit::Backward::apply(V(grad * value), gate)};
        },
        [&](int64_t i, int count, const Gradients& d) KINEMA_INLINE {
          dx.store(i, d.value, count);
          dx.store(width + i, d.gate, count);
        });
  }
}

}  // namespace

void differentiate_gated(const GatedBackward& call, int64_t begin, int64_t end) {
  const auto with = [&]<class V>(std::type_identity<V>) {
    if (call.unit == GatedBackward::Unit::swiglu) return differentiate_gated_rows<Swiglu, V>(call, begin, end);
    differentiate_gated_rows<Geglu, V>(call, begin, end);
  };
#if HWY_TARGET == HWY_AVX3
  if (packs_pairs(call.dx.dtype)) return with(std::type_identity<Rough>());
#endif
  with(std::type_identity<Floats>());
}

void transpose_squares(const Rows& to, const Rows& from, int64_t rows, int64_t columns) {
  const Span out(to.data, to.dtype), in(from.data, from.dtype);
  for (int64_t row = 0; row < rows; row += kLanes) {
    const auto height = static_cast<int>(std::min<int64_t>(kLanes, rows - row));
    for_each_vector(columns, [&](int64_t column, int width) KINEMA_INLINE {
      Floats square[kLanes];
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i)
        square[i] = in.load((row + std::min(i, height - 1)) * from.stride + column, width);
      transpose(square);
      for (int i = 0; i < width; ++i) out.store((column + i) * to.stride + row, square[i], height);
    });
  }
}

TileFunction find_function(int function) { return pick(Functions(), function); }

}  // namespace kinema::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kinema::kernels::cpu {
HWY_EXPORT(transpose_squares);
void transpose_tile(const Rows& to, const Rows& from, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(transpose_squares)(to, from, rows, columns);
}

HWY_EXPORT(differentiate_gated);
void gated_backward(const Context&, const GatedBackward& call) {
  parallel_for(call.dy.size(0), 5 * call.dy.size(1), [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(differentiate_gated)(call, begin, end);
  });
}

HWY_EXPORT(find_function);
TileFunction vector_function(int function) { return HWY_DYNAMIC_DISPATCH(find_function)(function); }
}  // namespace kinema::kernels::cpu
#endif
