// Floats in registers: to and from 16 bits, and in the packs of eight that memory-bound kernels work on.
#pragma once

#include "kernels/common/dtype.h"
#include "kernels/common/thread.cuh"

namespace kinema::kernels::cuda {

/// Two floats rounded to T, BFloat16 or Float16, in one word.
template <class T>
KINEMA_DEVICE uint32_t narrow_pair(float low, float high) {
  uint32_t word;
  if constexpr (std::is_same_v<T, BFloat16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
}

template <class T>
KINEMA_DEVICE float2 widen_pair(uint32_t word) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return {__uint_as_float(word << 16), __uint_as_float(word & 0xffff0000)};
  } else {
    float2 pair;
    asm("cvt.f32.f16 %0, %1;" : "=f"(pair.x) : "h"(static_cast<uint16_t>(word)));
    asm("cvt.f32.f16 %0, %1;" : "=f"(pair.y) : "h"(static_cast<uint16_t>(word >> 16)));
    return pair;
  }
}

/// static_cast between element types, by the GPU's own instructions for the 16-bit floats.
template <class To, class From>
KINEMA_DEVICE To convert(From value) {
  if constexpr (std::is_class_v<From>) {
    return convert<To>(widen_pair<From>(value.bits).x);
  } else if constexpr (std::is_class_v<To>) {
    To narrow;
    narrow.bits = static_cast<uint16_t>(narrow_pair<To>(static_cast<float>(value), 0));
    return narrow;
  } else {
    return static_cast<To>(value);
  }
}

inline constexpr int kPack = 8;

/// How many of a pack's elements exist, if `left` remain from its first.
KINEMA_DEVICE int pack_count(int64_t left) { return left >= kPack ? kPack : left > 0 ? static_cast<int>(left) : 0; }

struct Pack {
  float value[kPack];

  Pack() = default;
  KINEMA_DEVICE Pack(float all) : value{all, all, all, all, all, all, all, all} {}
  KINEMA_DEVICE float& operator[](int i) { return value[i]; }
  KINEMA_DEVICE float operator[](int i) const { return value[i]; }
};

/// The pack of f(0), ..., f(7).
template <class F>
KINEMA_DEVICE Pack make_pack(F f) {
  Pack pack;
#pragma unroll
  for (int i = 0; i < kPack; ++i) pack[i] = f(i);
  return pack;
}

// clang-format off
KINEMA_DEVICE Pack operator+(const Pack& a, const Pack& b) { return make_pack([&](int i) { return a[i] + b[i]; }); }
KINEMA_DEVICE Pack operator-(const Pack& a, const Pack& b) { return make_pack([&](int i) { return a[i] - b[i]; }); }
KINEMA_DEVICE Pack operator*(const Pack& a, const Pack& b) { return make_pack([&](int i) { return a[i] * b[i]; }); }
KINEMA_DEVICE void operator+=(Pack& a, const Pack& b) { a = a + b; }
// clang-format on

KINEMA_DEVICE Pack multiply_add(const Pack& a, const Pack& b, const Pack& c) {
  return make_pack([&](int i) { return fmaf(a[i], b[i], c[i]); });
}

/// A NaN passes through.
KINEMA_DEVICE Pack relu(const Pack& x) {
  return make_pack([&](int i) { return x[i] < 0 ? 0 : x[i]; });
}

KINEMA_DEVICE Pack relu_backward(const Pack& grad, const Pack& x) {
  return make_pack([&](int i) { return x[i] <= 0 ? 0 : grad[i]; });
}

/// The first `count` elements, then `fill`.
KINEMA_DEVICE Pack first(int count, const Pack& x, float fill = 0) {
  return make_pack([&](int i) { return i < count ? x[i] : fill; });
}

KINEMA_DEVICE float sum_of(const Pack& x) { return ((x[0] + x[1]) + (x[2] + x[3])) + ((x[4] + x[5]) + (x[6] + x[7])); }

}  // namespace kinema::kernels::cuda
