// Packs in memory, for the general kernels: types are run-time values, and a pack moves 128 bits at a time wherever it
// is whole and aligned. Those branches cost more instructions than the arithmetic, so large calls go to kernels/jit.
#pragma once

#include "kernels/common/floats.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/common/philox.h"

namespace kinema::kernels::cuda {

/// A pack's bits, on their way from memory. A thread stalls when it first looks at them, so fetching several packs
/// before taking the values of any keeps several loads in flight.
struct Fetched {
  uint32_t word[kPack];
  DType dtype;

  KINEMA_DEVICE Pack values() const {
    if (dtype == DType::f32) return make_pack([&](int i) { return __uint_as_float(word[i]); });
    return dtype == DType::bf16 ? widened<BFloat16>() : widened<Float16>();
  }

  template <class T>
  KINEMA_DEVICE Pack widened() const {
    return make_pack([&](int i) { return i % 2 == 0 ? widen_pair<T>(word[i / 2]).x : widen_pair<T>(word[i / 2]).y; });
  }
};

/// An array in device memory, or an absent operand. Packs need f32, bf16 or f16; `get` and `set` take any type.
struct Span {
  void* data = nullptr;
  DType dtype = DType::f32;

  Span() = default;
  Span(const View& view) : data(view.data), dtype(view.dtype) {}
  __host__ __device__ Span(const float* floats) : data(const_cast<float*>(floats)) {}

  __host__ __device__ explicit operator bool() const { return data != nullptr; }

  template <class T>
  KINEMA_DEVICE T* at(int64_t i) const {
    return static_cast<T*>(data) + i;
  }

  /// Elements i to i + count, then zeros. An absent operand is all zeros.
  KINEMA_DEVICE Fetched fetch(int64_t i, int count = kPack) const {
    Fetched pack{{}, dtype};
    if (data == nullptr) return pack;
    if (dtype == DType::f32) {
      read(pack.word, at<uint32_t>(i), count);
    } else {
      read(pack.word, at<uint16_t>(i), count);
    }
    return pack;
  }

  KINEMA_DEVICE Pack load(int64_t i, int count = kPack) const { return fetch(i, count).values(); }

  KINEMA_DEVICE void store(int64_t i, const Pack& pack, int count = kPack) const {
    uint32_t words[kPack];
    if (dtype == DType::f32) {
      memcpy(words, &pack, sizeof pack);
      write(at<uint32_t>(i), words, count);
    } else {
#pragma unroll
      for (int k = 0; k < kPack; k += 2) words[k / 2] = narrowed(pack[k], pack[k + 1]);
      write(at<uint16_t>(i), words, count);
    }
  }

  /// What storing `pack` and loading it again would give.
  KINEMA_DEVICE Pack rounded(const Pack& pack) const {
    if (dtype == DType::f32) return pack;
    Fetched stored{{}, dtype};
#pragma unroll
    for (int k = 0; k < kPack; k += 2) stored.word[k / 2] = narrowed(pack[k], pack[k + 1]);
    return stored.values();
  }

  template <class V = float>
  KINEMA_DEVICE V get(int64_t i) const {
    V value;
    with_element(i, [&](auto& element) { value = convert<V>(element); });
    return value;
  }

  template <class V>
  KINEMA_DEVICE void set(int64_t i, V value) const {
    with_element(i, [&]<class T>(T& element) { element = convert<T>(value); });
  }

 private:
  template <class F>
  KINEMA_DEVICE void with_element(int64_t i, F f) const {
    switch (dtype) {
      case DType::f32: return f(*at<float>(i));
      case DType::bf16: return f(*at<BFloat16>(i));
      case DType::f16: return f(*at<Float16>(i));
      case DType::f64: return f(*at<double>(i));
      case DType::i64: return f(*at<int64_t>(i));
      case DType::i32: return f(*at<int32_t>(i));
      case DType::u8: return f(*at<uint8_t>(i));
      default: return f(*at<bool>(i));
    }
  }

  KINEMA_DEVICE uint32_t narrowed(float low, float high) const {
    return dtype == DType::bf16 ? narrow_pair<BFloat16>(low, high) : narrow_pair<Float16>(low, high);
  }

  static KINEMA_DEVICE bool is_wide(const void* address, int count) {
    return count == kPack && reinterpret_cast<uintptr_t>(address) % 16 == 0;
  }

  template <class Bits>
  static KINEMA_DEVICE void read(uint32_t (&words)[kPack], const Bits* from, int count) {
    constexpr int kPerWord = 4 / sizeof(Bits);
    if (is_wide(from, count)) {
#pragma unroll
      for (int k = 0; k < kPack / kPerWord; k += 4) {
        const uint4 chunk = reinterpret_cast<const uint4*>(from)[k / 4];
        words[k] = chunk.x, words[k + 1] = chunk.y, words[k + 2] = chunk.z, words[k + 3] = chunk.w;
      }
    } else if (count > 0) {
#pragma unroll
      for (int k = 0; k < kPack; ++k) words[k / kPerWord] |= (k < count ? uint32_t{from[k]} : 0) << k % kPerWord * 16;
    }
  }

  template <class Bits>
  static KINEMA_DEVICE void write(Bits* to, const uint32_t (&words)[kPack], int count) {
    constexpr int kPerWord = 4 / sizeof(Bits);
    if (is_wide(to, count)) {
#pragma unroll
      for (int k = 0; k < kPack / kPerWord; k += 4) {
        // A plain assignment would be merged with the narrow stores below, and split.
        __stwb(reinterpret_cast<uint4*>(to) + k / 4, uint4{words[k], words[k + 1], words[k + 2], words[k + 3]});
      }
    } else if (count > 0) {
#pragma unroll
      for (int k = 0; k < kPack; ++k) {
        if (k < count) to[k] = static_cast<Bits>(words[k / kPerWord] >> k % kPerWord * 16);
      }
    }
  }
};

/// The dropout of `x`, whose first element is number `i` of the call.
KINEMA_DEVICE Pack dropped(const Dropout& dropout, int64_t i, const Pack& x) {
  if (!dropout.active()) return x;
  const Philox generator = dropout.draw.generator();
  const auto element = static_cast<uint64_t>(dropout.draw.offset + i);
  const int skipped = element % kPack;
  uint32_t kept = 0;
#pragma unroll 1
  for (int block = 0; block < (skipped == 0 ? 1 : 2); ++block) {
    const RandomBits bits = generator(element / kPack + block);
    uint32_t byte = 0;
#pragma unroll
    for (int half = 0; half < kPack; ++half) byte |= uint32_t{dropout.keeps(bits, half)} << half;
    kept |= byte << block * kPack;
  }
  kept >>= skipped;
  const float scale = dropout.scale();
  return make_pack([&](int k) { return kept >> k & 1 ? x[k] * scale : 0; });
}

}  // namespace kinema::kernels::cuda
