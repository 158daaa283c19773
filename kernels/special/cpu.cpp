#include <numbers>

#include "kernels/line/line.h"
#include "kernels/special/special.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/special/cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {
namespace {

using F = Special::Function;

/// Taylor's series near 0, and beyond that formula 7.1.26 of Abramowitz and Stegun, whose error is 1.5e-7.
HWY_INLINE Floats erf(Floats x) {
  const Floats square = x * x, t = Floats(1.0F) / multiply_add(abs(x), 0.3275911F, 1.0F);
  Floats near = 0.0F, far = 0.0F;
  for (const float term : {1 / 9360.0F, -1 / 1320.0F, 1 / 216.0F, -1 / 42.0F, 0.1F, -1 / 3.0F, 1.0F})
    near = multiply_add(near, square, term);
  for (const float term : {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F})
    far = multiply_add(far, t, term);
  return select(square < 0.36F, near * x * 1.1283791671F,
                hn::CopySign((Floats(1.0F) - far * t * exp(Floats(0.0F) - square)).raw, x.raw));
}

void combine_bytes(F function, uint8_t* out, const uint8_t* a, const uint8_t* b, int64_t step, int64_t count) {
  const hn::ScalableTag<uint8_t> tag;
  constexpr int64_t kBytes = HWY_LANES(uint8_t);
  int64_t i = 0;
  for (; i + kBytes <= count; i += kBytes) {
    const auto x = hn::LoadU(tag, a + i);
    const auto y = function == F::flip_truth ? hn::Set(tag, 1) : step == 0 ? hn::Set(tag, *b) : hn::LoadU(tag, b + i);
    const auto z = function == F::bitwise_and  ? hn::And(x, y)
                   : function == F::bitwise_or ? hn::Or(x, y)
                                               : hn::Xor(x, y);
    hn::StoreU(z, tag, out + i);
  }
  for (; i < count; ++i) out[i] = evaluate(function, a[i], b[i * step]);
}

/// Sets `y` and says so, if the function has a vector form and every lane is where that holds.
HWY_INLINE bool try_vector(F function, Floats a, Floats b, Floats& y) {
  const FloatTag tag;
  const auto within = [&](Floats x, float low, float high)
                          KINEMA_INLINE { return hn::AllTrue(tag, hn::And(Floats(low) < x, x < high)); };
  constexpr float kLarge = 1e18F, kSmall = 1e-18F, kPi = std::numbers::pi_v<float>;
  switch (function) {
    case F::asin: return y = hn::CallAsin(tag, a.raw), within(a, -1, 1);
    case F::acos: return y = hn::CallAcos(tag, a.raw), within(a, -1, 1);
    case F::atan: return y = hn::CallAtan(tag, a.raw), within(a, -kLarge, kLarge);
    case F::sinh: return y = hn::CallSinh(tag, a.raw), within(a, -80, 80);
    case F::log1p: return y = hn::CallLog1p(tag, a.raw), within(a, -1, kLarge);
    case F::expm1: return y = hn::CallExpm1(tag, a.raw), within(a, -80, 80);
    case F::erf: return y = erf(a), within(a, -kLarge, kLarge);
    case F::rint: return y = hn::Round(a.raw), true;
    case F::hypot: return y = sqrt(a * a + b * b), within(abs(a) + abs(b), kSmall, kLarge);
    case F::atan2:
      y = hn::CallAtan(tag, (a / b).raw) + select(b < 0.0F, select(a < 0.0F, -kPi, kPi), 0.0F).raw;
      return within(abs(a), kSmall, kLarge) && within(abs(b), kSmall, kLarge);
    default: return false;
  }
}

void special(const Context&, const Special& call) {
  const View& second = call.b ? call.b : call.a;
  const int64_t step = second.stride(0);
  if (size_of(call.out.dtype) == 1)
    return combine_bytes(call.function, call.out.as<uint8_t>(), call.a.as<uint8_t>(), second.as<uint8_t>(), step,
                         call.out.numel());
  parallel_for(call.out.numel(), 8, [&](int64_t begin, int64_t end) HWY_ATTR {
    const auto one_by_one = [&](int64_t first, int64_t last) {
      with_wide_type(call.out.dtype, [&]<class T>(T) {
        for (int64_t i = first; i < last; ++i)
          call.out.as<T>()[i] = evaluate(call.function, call.a.as<T>()[i], second.as<T>()[i * step]);
      });
    };
    if (call.out.dtype != DType::f32) return one_by_one(begin, end);
    // Vectors start at multiples of their length, so that no result depends on how the work was split.
    const int64_t total = call.out.numel();
    for (int64_t i = round_up(begin, kLanes); i < end; i += kLanes) {
      const int count = static_cast<int>(std::min<int64_t>(kLanes, total - i));
      const Floats b = step == 0 ? Floats(*second.as<float>()) : load(second.as<float>() + i, count);
      if (Floats y; try_vector(call.function, load(call.a.as<float>() + i, count), b, y)) {
        store(call.out.as<float>() + i, y, count);
      } else {
        one_by_one(i, i + count);
      }
    }
  });
}

}  // namespace

void add_special_kernels(KernelTable& table) { table.add(special); }

}  // namespace kinema::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
KINEMA_CPU_FAMILY(special)
#endif
