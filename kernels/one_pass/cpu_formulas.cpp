#include "kernels/one_pass/one_pass.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/one_pass/cpu_formulas.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {
namespace {

using F = Formula::Function;

/// Exact. A quotient of few bits is at most one too large, and a fused multiply-add does not round what it leaves.
HWY_INLINE Floats fmod(Floats a, Floats b) {
  const Floats size = abs(b), quotient = floor(abs(a) / size);
  if (HWY_NATIVE_FMA && hn::AllTrue(FloatTag(), hn::And(quotient < 0x1p22F, size < kInfinity))) {
    const Floats rest = hn::NegMulAdd(quotient.raw, size.raw, abs(a).raw);
    return hn::CopySign(select(rest < 0.0F, rest + size, rest).raw, a.raw);
  }
  float rests[kLanes], divisors[kLanes];
  store(rests, a);
  store(divisors, b);
  for (int i = 0; i < kLanes; ++i) rests[i] = std::fmod(rests[i], divisors[i]);
  return load(rests);
}

HWY_INLINE Mask has_other_sign(Floats rest, Floats divisor) {
  return select(divisor < 0.0F, Floats(0.0F) - rest, rest) < 0.0F;
}

template <class Function>
HWY_NOINLINE void apply(const Formula& call, const Function& function) {
  const View& second = call.b ? call.b : call.a;
  parallel_for(call.out.numel(), 4, [&](int64_t begin, int64_t end) HWY_ATTR {
    const bool is_single = second.stride(0) == 0;
    const float *a = call.a.as<float>() + begin, *b = second.as<float>() + (is_single ? 0 : begin);
    float* out = call.out.as<float>() + begin;
    const Function own = function;  // or each write would make the compiler read its numbers again
    for_each_vector(end - begin, [&](int64_t i, int count) KINEMA_INLINE {
      store(out + i, own(load(a + i, count), is_single ? Floats(*b) : load(b + i, count)), count);
    });
  });
}

void formula(const Context&, const Formula& call) {
  switch (call.function) {
    case F::rsqrt: return apply(call, [](Floats x, Floats) KINEMA_INLINE { return Floats(1.0F) / sqrt(x); });
    case F::sign:
      return apply(call, [](Floats x, Floats)
                             KINEMA_INLINE { return select(x < 0.0F, -1.0F, select(Floats(0.0F) < x, 1.0F, 0.0F)); });
    case F::ceil: return apply(call, [](Floats x, Floats) KINEMA_INLINE { return Floats(hn::Ceil(x.raw)); });
    case F::trunc: return apply(call, [](Floats x, Floats) KINEMA_INLINE { return Floats(hn::Trunc(x.raw)); });
    case F::maximum:
      return apply(call, [](Floats a, Floats b) KINEMA_INLINE { return select(b == b, select(a < b, b, a), b); });
    case F::minimum:
      return apply(call, [](Floats a, Floats b) KINEMA_INLINE { return select(b == b, select(b < a, b, a), b); });
    case F::remainder:
      return apply(call, [](Floats a, Floats b) KINEMA_INLINE {
        const Floats rest = fmod(a, b);
        return select(has_other_sign(rest, b), rest + b, rest);
      });
    case F::floor_divide:
      return apply(call, [](Floats a, Floats b) KINEMA_INLINE {
        const Floats rest = fmod(a, b), quotient = (a - rest) / b - select(has_other_sign(rest, b), 1.0F, 0.0F);
        return select(b == 0.0F, a / b, hn::Round(quotient.raw));
      });
    case F::softplus:
      return apply(call, [beta = call.parameters[0], threshold = call.parameters[1]](Floats x, Floats) KINEMA_INLINE {
        const Floats z = x * beta, tail = hn::Log1p(FloatTag(), bounded_exp(Floats(0.0F) - abs(z)).raw);
        return select(Floats(threshold) < z, x, (relu(z) + tail) / beta);
      });
    case F::elu:
      return apply(call, [alpha = call.parameters[0], scale = call.parameters[1], input_scale = call.parameters[2]](
                             Floats x, Floats) KINEMA_INLINE {
        const Floats z = x * input_scale, below = select(abs(z) < 1.0F, hn::Expm1(FloatTag(), z.raw), exp(z) - 1.0F);
        return select(Floats(0.0F) < x, x, below * alpha) * scale;
      });
    case F::hardswish:
      return apply(call, [](Floats x, Floats) KINEMA_INLINE { return x * (at_most(relu(x + 3.0F), 6.0F) / 6.0F); });
  }
}

}  // namespace

void add_formulas_kernels(KernelTable& table) { table.add(formula); }

}  // namespace kinema::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
KINEMA_CPU_FAMILY(formulas)
#endif
