// The vocabulary of the CPU kernels: a vector of floats, and arrays whose element type is known only at run time.
//
// A kernel file names itself in HWY_TARGET_INCLUDE and includes <hwy/foreach_target.h>, which compiles it once for
// each instruction set, in the namespace HWY_NAMESPACE. So this guard lets one inclusion through for each target.
#if defined(KINEMA_SIMD_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KINEMA_SIMD_H
#undef KINEMA_SIMD_H
#else
#define KINEMA_SIMD_H
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "kernels/backend/cpu.h"
#include "kernels/common/parallel.h"

/// Follows a lambda's parameters, where the lambda is the body of a vector loop.
#define KINEMA_INLINE __attribute__((always_inline)) HWY_ATTR

/// Marks a function that uses for_each_vector_abreast. On x86, GCC weaves separate chains together only when told to.
#if HWY_COMPILER_GCC_ACTUAL
#define KINEMA_INTERLEAVED HWY_NOINLINE HWY_FLATTEN __attribute__((optimize("schedule-insns", "sched-pressure")))
#else
#define KINEMA_INTERLEAVED HWY_NOINLINE HWY_FLATTEN
#endif

/// Defines cpu::add_FAMILY, which runs the `add_kernels` of the best target that this processor has.
#define KINEMA_CPU_FAMILY(family)                                                                \
  namespace kinema::kernels::cpu {                                                               \
  HWY_EXPORT(add_##family##_kernels);                                                            \
  void add_##family(KernelTable& table) { HWY_DYNAMIC_DISPATCH(add_##family##_kernels)(table); } \
  }

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using IntTag = hn::Rebind<int32_t, FloatTag>;
using WordTag = hn::Rebind<uint32_t, FloatTag>;
using HalfTag = hn::Rebind<uint16_t, FloatTag>;

inline constexpr int kLanes = HWY_LANES(float);
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

using Mask = hn::Mask<FloatTag>;

/// kLanes floats. A number converts to the vector that repeats it.
struct Floats {
  hn::Vec<FloatTag> raw;

  Floats() = default;
  HWY_INLINE Floats(hn::Vec<FloatTag> lanes) : raw(lanes) {}
  HWY_INLINE Floats(float value) : raw(hn::Set(FloatTag(), value)) {}
};

HWY_INLINE Floats operator+(Floats a, Floats b) { return hn::Add(a.raw, b.raw); }
HWY_INLINE Floats operator-(Floats a, Floats b) { return hn::Sub(a.raw, b.raw); }
HWY_INLINE Floats operator*(Floats a, Floats b) { return hn::Mul(a.raw, b.raw); }
HWY_INLINE Floats operator/(Floats a, Floats b) { return hn::Div(a.raw, b.raw); }
HWY_INLINE Floats& operator+=(Floats& a, Floats b) { return a = a + b; }
HWY_INLINE Mask operator<(Floats a, Floats b) { return hn::Lt(a.raw, b.raw); }
HWY_INLINE Mask operator<=(Floats a, Floats b) { return hn::Le(a.raw, b.raw); }
HWY_INLINE Mask operator==(Floats a, Floats b) { return hn::Eq(a.raw, b.raw); }

HWY_INLINE Mask first_lanes(int count) { return hn::FirstN(FloatTag(), count); }
HWY_INLINE Floats lane_numbers() { return hn::Iota(FloatTag(), 0); }
HWY_INLINE Floats select(Mask mask, Floats yes, Floats no) { return hn::IfThenElse(mask, yes.raw, no.raw); }
HWY_INLINE Floats zero_where(Mask mask, Floats x) { return hn::IfThenZeroElse(mask, x.raw); }
HWY_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return hn::MulAdd(a.raw, b.raw, c.raw); }
HWY_INLINE Floats max(Floats a, Floats b) { return hn::Max(a.raw, b.raw); }
HWY_INLINE Floats abs(Floats x) { return hn::Abs(x.raw); }
HWY_INLINE Floats floor(Floats x) { return hn::Floor(x.raw); }
HWY_INLINE Floats sqrt(Floats x) { return hn::Sqrt(x.raw); }
// These two let a NaN through. Where either operand is one, x86's minimum is the second.
HWY_INLINE Floats relu(Floats x) { return zero_where(x < 0.0F, x); }
HWY_INLINE Floats at_most(Floats x, Floats limit) {
  return HWY_ARCH_X86 ? hn::Min(limit.raw, x.raw) : select(limit < x, limit, x);
}
HWY_INLINE float sum_of_lanes(Floats x) { return hn::GetLane(hn::SumOfLanes(FloatTag(), x.raw)); }
HWY_INLINE float max_of_lanes(Floats x) { return hn::GetLane(hn::MaxOfLanes(FloatTag(), x.raw)); }

HWY_INLINE Floats even_lanes(Floats first, Floats second) { return hn::ConcatEven(FloatTag(), second.raw, first.raw); }
HWY_INLINE Floats odd_lanes(Floats first, Floats second) { return hn::ConcatOdd(FloatTag(), second.raw, first.raw); }

/// Dealing a square's elements into evens and odds rotates their index by one bit; log2(kLanes) deals swap the axes.
HWY_INLINE void transpose(Floats (&rows)[kLanes]) {
#pragma GCC unroll 4
  for (int deal = 0; deal < std::countr_zero(unsigned{kLanes}); ++deal) {
    Floats dealt[kLanes];
#pragma GCC unroll 8
    for (int i = 0; i < kLanes / 2; ++i) {
      dealt[i] = even_lanes(rows[2 * i], rows[2 * i + 1]);
      dealt[i + kLanes / 2] = odd_lanes(rows[2 * i], rows[2 * i + 1]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) rows[i] = dealt[i];
  }
}

/// x * 2^n, for whole n in [-125, 129] and x near 1.
HWY_INLINE Floats scale_by_power_of_two(Floats x, Floats n) {
#if HWY_TARGET == HWY_AVX3
  return hn::Vec<FloatTag>{_mm512_maskz_scalef_ps(0xffff, x.raw.raw, n.raw.raw)};
#else
  // The sum's low bits are the exponent field of 2^(n - 1), which unlike 2^n is finite for n = 128.
  const auto field = hn::BitCast(IntTag(), (n + (0x1.8p23F + 126)).raw);
  return (x + x) * Floats(hn::BitCast(FloatTag(), hn::ShiftLeft<23>(field)));
#endif
}

/// e^x for x up to 89, to about one unit in the last place. Results near the subnormal numbers, which are slow, are 0.
HWY_INLINE Floats bounded_exp(Floats x) {
  const Floats n = hn::Round((x * 1.44269504F).raw);
  const Floats r = multiply_add(n, 2.12194440e-4F, multiply_add(n, -0.693359375F, x));  // x - n ln 2
  Floats series = multiply_add(r, 1.38368461e-3F, 8.37481581e-3F);                      // minimax on |r| <= ln 2 / 2
  series = multiply_add(series, r, 4.16682251e-2F);
  series = multiply_add(series, r, 1.66664198e-1F);
  series = multiply_add(series, r, 4.99999911e-1F);
  series = multiply_add(series, r, 1.0F);
  series = multiply_add(series, r, 1.0F);
  return zero_where(x < -86.9F, scale_by_power_of_two(series, n));
}

HWY_INLINE Floats exp(Floats x) { return bounded_exp(at_most(x, 89.0F)); }

/// Highway's logarithm is defined for positive finite numbers only.
HWY_INLINE Floats log(Floats x) {
  const Floats regular = select(x < kInfinity, hn::Log(FloatTag(), x.raw), x);
  return select(x <= 0.0F, select(x == 0.0F, -kInfinity, std::numeric_limits<float>::quiet_NaN()), regular);
}

HWY_INLINE Floats tanh(Floats x) { return select(x == x, hn::Tanh(FloatTag(), x.raw), x); }

/// Reads `count` lanes and no more memory; the other lanes are zeros.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_lanes(Tag tag, const hn::TFromD<Tag>* from, int count) {
  if (count == kLanes) return hn::LoadU(tag, from);
#if HWY_MEM_OPS_MIGHT_FAULT
  hn::TFromD<Tag> lanes[kLanes] = {};
  std::memcpy(lanes, from, count * sizeof(*from));
  return hn::LoadU(tag, lanes);
#else
  return hn::MaskedLoad(hn::FirstN(tag, count), tag, from);
#endif
}

template <class Tag>
HWY_INLINE void store_lanes(hn::Vec<Tag> value, Tag tag, hn::TFromD<Tag>* to, int count) {
  if (count == kLanes) return hn::StoreU(value, tag, to);
#if HWY_MEM_OPS_MIGHT_FAULT
  hn::TFromD<Tag> lanes[kLanes];
  hn::StoreU(value, tag, lanes);
  std::memcpy(to, lanes, count * sizeof(*to));
#else
  hn::BlendedStore(value, hn::FirstN(tag, count), tag, to);
#endif
}

HWY_INLINE Floats load(const float* from, int count = kLanes) { return load_lanes(FloatTag(), from, count); }
HWY_INLINE void store(float* to, Floats value, int count = kLanes) { store_lanes(value.raw, FloatTag(), to, count); }

using Halves = hn::Vec<HalfTag>;

HWY_INLINE Floats from_bf16(Halves bits) {
  return hn::BitCast(FloatTag(), hn::ShiftLeft<16>(hn::PromoteTo(WordTag(), bits)));
}

/// Rounds to nearest even, where Highway 1.0 would truncate.
HWY_INLINE Halves to_bf16(Floats x) {
#if HWY_TARGET == HWY_AVX3
  // Newer processors have an instruction for it, which differs only in flushing subnormals.
  constexpr int kSubnormal = 0x20;
  if (HWY_LIKELY(__builtin_cpu_supports("avx512bf16") && _mm512_fpclass_ps_mask(x.raw.raw, kSubnormal) == 0)) {
    Halves rounded;
    asm volatile("vcvtneps2bf16 %1, %0" : "=v"(rounded.raw) : "v"(x.raw.raw));
    return rounded;
  }
#endif
  const WordTag words;
  const auto bits = hn::BitCast(words, x.raw);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
  const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, odd), hn::Set(words, 0x7fff)));
  return hn::TruncateTo(HalfTag(), hn::IfThenElse(hn::RebindMask(words, x == x), rounded, hn::Set(words, 0x7fc0)));
}

#if HWY_TARGET == HWY_SSE4
// No instructions for these, and Highway's emulation neither rounds nor keeps infinities.
inline Floats from_f16(Halves bits) {
  uint16_t narrow[kLanes];
  float wide[kLanes];
  hn::StoreU(bits, HalfTag(), narrow);
  for (int i = 0; i < kLanes; ++i) wide[i] = std::bit_cast<Float16>(narrow[i]);
  return load(wide);
}
inline Halves to_f16(Floats x) {
  uint16_t narrow[kLanes];
  float wide[kLanes];
  store(wide, x);
  for (int i = 0; i < kLanes; ++i) narrow[i] = Float16(wide[i]).bits;
  return hn::LoadU(HalfTag(), narrow);
}
#else
using F16Tag = hn::Rebind<hwy::float16_t, FloatTag>;
HWY_INLINE Floats from_f16(Halves bits) { return hn::PromoteTo(FloatTag(), hn::BitCast(F16Tag(), bits)); }
HWY_INLINE Halves to_f16(Floats x) { return hn::BitCast(HalfTag(), hn::DemoteTo(F16Tag(), x.raw)); }
#endif

/// An array of f32, bf16 or f16, read and written as floats. The type is tested for each vector, by a branch that is
/// always predicted, so one instantiation serves every mix of types.
class Span {
 public:
  HWY_INLINE Span(const void* data, DType dtype) : data_(const_cast<void*>(data)), dtype_(dtype) {}
  HWY_INLINE Span(const float* data) : Span(data, DType::f32) {}
  HWY_INLINE Span(const View& view) : Span(view.data, view.dtype) {}

  HWY_INLINE explicit operator bool() const { return data_ != nullptr; }
  HWY_INLINE DType dtype() const { return dtype_; }
  HWY_INLINE void* data() const { return data_; }
  HWY_INLINE Span operator+(int64_t offset) const {
    return {static_cast<char*>(data_) + (dtype_ == DType::f32 ? offset * 4 : offset * 2), dtype_};
  }

  HWY_INLINE Floats load(int64_t i, int count = kLanes) const {
    if (dtype_ == DType::f32) return load_lanes(FloatTag(), static_cast<float*>(data_) + i, count);
    const Halves bits = load_lanes(HalfTag(), static_cast<uint16_t*>(data_) + i, count);
    return dtype_ == DType::bf16 ? from_bf16(bits) : from_f16(bits);
  }

  HWY_INLINE void store(int64_t i, Floats value, int count = kLanes) const {
    if (dtype_ == DType::f32) return store_lanes(value.raw, FloatTag(), static_cast<float*>(data_) + i, count);
    const Halves bits = dtype_ == DType::bf16 ? to_bf16(value) : to_f16(value);
    store_lanes(bits, HalfTag(), static_cast<uint16_t*>(data_) + i, count);
  }

  /// Asks for the memory a page beyond element i. The hardware does so only while a loop is missing the cache.
  HWY_INLINE void prefetch(int64_t i) const {
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>((*this + i).data_) + 4096), 0, 2);
  }

  HWY_INLINE float operator[](int64_t i) const {
    if (dtype_ == DType::f32) return static_cast<float*>(data_)[i];
    if (dtype_ == DType::bf16) return static_cast<BFloat16*>(data_)[i];
    return static_cast<Float16*>(data_)[i];
  }

 private:
  void* data_;
  DType dtype_;
};

/// Calls `body(i, count)` for the vectors that cover [0, n). Only the last has fewer than kLanes.
template <class Body>
HWY_INLINE void for_each_vector(int64_t n, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= n; i += kLanes) body(i, kLanes);
  if (i < n) body(i, static_cast<int>(n - i) & (kLanes - 1));
}

/// What training mostly uses on this kind of processor: only some with AVX-512 multiply in bf16.
inline constexpr DType kUsualType = HWY_TARGET == HWY_AVX3 ? DType::bf16 : DType::f32;

template <class... Spans>
HWY_INLINE bool all_of_type(DType dtype, Spans... spans) {
  return ((spans.dtype() == dtype) && ...);
}

template <class... Spans>
HWY_INLINE bool all_usual(Spans... spans) {
  return all_of_type(kUsualType, spans...);
}

/// The same, with a second copy of the loop in which the compiler knows that `usual` holds. With all_usual it drops
/// the tests of type, which a vector of only 32 bytes cannot hide.
template <class Body>
HWY_INLINE void for_each_vector(int64_t n, bool usual, const Body& body) {
  int64_t i = 0;
  if (usual) {
    for (; i + kLanes <= n; i += kLanes) body(i, kLanes);
  } else {
    for (; i + kLanes <= n; i += kLanes) body(i, kLanes);
  }
  if (i < n) body(i, static_cast<int>(n - i) & (kLanes - 1));
}

/// Calls `use(i, count, compute(i, count))` for each vector. Where `usual` holds, four are computed before any is used:
/// an exponential is so long a chain that the processor would not see far enough ahead to keep busy.
template <class Compute, class Use>
HWY_INLINE void for_each_vector_abreast(int64_t n, bool usual, const Compute& compute, const Use& use) {
  constexpr int64_t kAbreast = 4;
  int64_t i = 0;
  for (; usual && i + kAbreast * kLanes <= n; i += kAbreast * kLanes) {
    decltype(compute(i, kLanes)) results[kAbreast];
#pragma GCC unroll 4
    for (int64_t j = 0; j < kAbreast; ++j) results[j] = compute(i + j * kLanes, kLanes);
#pragma GCC unroll 4
    for (int64_t j = 0; j < kAbreast; ++j) use(i + j * kLanes, kLanes, results[j]);
  }
  for_each_vector(n - i, [&](int64_t j, int count) KINEMA_INLINE { use(i + j, count, compute(i + j, count)); });
}

}  // namespace kinema::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
