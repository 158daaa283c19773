// Packs in memory, for the specialised kernels: types are known, and every pack is whole and aligned to 16 bytes.
#pragma once

#include "kernels/common/floats.cuh"
#include "kernels/common/philox.h"

namespace kinema::kernels::cuda::jit {

/// The type of an optional operand that a call lacks.
struct Absent {};

template <class T>
inline constexpr bool kHas = !std::is_same_v<T, Absent>;

/// A pack's bits. They stay so until they are needed, since 16-bit elements then hold half the registers.
template <class T>
struct Packed {
  static constexpr int kWords = kPack * sizeof(T) / 4;
  uint32_t word[kWords];

  KINEMA_DEVICE Pack values() const {
    return make_pack([&](int i) {
      if constexpr (sizeof(T) == 4) {
        return __uint_as_float(word[i]);
      } else {
        return i % 2 == 0 ? widen_pair<T>(word[i / 2]).x : widen_pair<T>(word[i / 2]).y;
      }
    });
  }
};

template <>
struct Packed<Absent> {
  /// Adding this zero changes no number, so the compiler leaves the addition out.
  KINEMA_DEVICE Pack values() const { return -0.0F; }
};

template <class T>
KINEMA_DEVICE Packed<T> rounded(const Pack& x) {
  Packed<T> bits;
#pragma unroll
  for (int k = 0; k < Packed<T>::kWords; ++k) {
    if constexpr (sizeof(T) == 4) {
      bits.word[k] = __float_as_uint(x[k]);
    } else {
      bits.word[k] = narrow_pair<T>(x[2 * k], x[2 * k + 1]);
    }
  }
  return bits;
}

/// The pack that starts at element `i`. Fetches and stores are volatile, which keeps them in the order written: a
/// kernel fetches all that it can before it looks at any.
template <class T>
KINEMA_DEVICE Packed<T> fetch(const void* array, int64_t i) {
  Packed<T> x;
  if constexpr (kHas<T>) {
#pragma unroll
    for (int k = 0; k < Packed<T>::kWords; k += 4) {
      asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(x.word[k]), "=r"(x.word[k + 1]), "=r"(x.word[k + 2]), "=r"(x.word[k + 3])
                   : "l"(reinterpret_cast<const uint32_t*>(static_cast<const T*>(array) + i) + k));
    }
  }
  return x;
}

template <class T>
KINEMA_DEVICE void store(void* array, int64_t i, const Packed<T>& x) {
#pragma unroll
  for (int k = 0; k < Packed<T>::kWords; k += 4) {
    asm volatile(
        "st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(reinterpret_cast<uint32_t*>(static_cast<T*>(array) + i) + k),
        "r"(x.word[k]), "r"(x.word[k + 1]), "r"(x.word[k + 2]), "r"(x.word[k + 3]));
  }
}

template <class T>
KINEMA_DEVICE void store(void* array, int64_t i, const Pack& x) {
  store(array, i, rounded<T>(x));
}

KINEMA_DEVICE Pack joined(float4 low, float4 high) {
  const float values[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
  return make_pack([&](int i) { return values[i]; });
}

/// For gains, biases and statistics, which come from the cache, and which the compiler may load when it likes.
KINEMA_DEVICE Pack parameters(const float* from) {
  return joined(reinterpret_cast<const float4*>(from)[0], reinterpret_cast<const float4*>(from)[1]);
}

KINEMA_DEVICE float dot(const Pack& a, const Pack& b) {
  float sum = a[0] * b[0];
#pragma unroll
  for (int i = 1; i < kPack; ++i) sum = fmaf(a[i], b[i], sum);
  return sum;
}

/// A dropout whose draw starts at a multiple of kPack, so that a pack takes one block of random bits. The host makes
/// it.
struct PackDraw {
  Draw draw;
  uint64_t first_block;
  uint32_t threshold;  ///< in the upper half of the word
  float scale;

  PackDraw(const Dropout& dropout)
      : draw(dropout.draw),
        first_block(dropout.draw.offset / kPack),
        threshold(dropout.threshold() << 16),
        scale(dropout.scale()) {}
};

class PackDropout {
 public:
  KINEMA_DEVICE explicit PackDropout(const PackDraw& given) : given_(given), generator_(given.draw.generator()) {}

  /// The first element of `x` is number `i` of the call. Comparing whole words gives the answer for their upper halves.
  KINEMA_DEVICE Pack operator()(int64_t i, const Pack& x) const {
    const RandomBits bits = generator_(given_.first_block + static_cast<uint64_t>(i) / kPack);
    return make_pack(
        [&](int k) { return bits.word[k / 2] << (k % 2 == 0 ? 16 : 0) >= given_.threshold ? x[k] * given_.scale : 0; });
  }

 private:
  PackDraw given_;
  Philox generator_;
};

struct NoDropout {
  KINEMA_DEVICE explicit NoDropout(const PackDraw&) {}
  KINEMA_DEVICE Pack operator()(int64_t, const Pack& x) const { return x; }
};

}  // namespace kinema::kernels::cuda::jit
