// Finding a thread's share of the work, and trading values with the rest of its warp.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#define KINEMA_DEVICE __device__ __forceinline__

namespace kinema::kernels::cuda {

inline constexpr int kWarp = 32;
inline constexpr int kBlock = 256;  ///< threads in a block, unless a kernel says otherwise
inline constexpr unsigned kAllLanes = 0xffffffff;

KINEMA_DEVICE int64_t thread_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
KINEMA_DEVICE int lane_index() { return threadIdx.x % kWarp; }
KINEMA_DEVICE int warp_index() { return threadIdx.x / kWarp; }

template <class T = char>
KINEMA_DEVICE T* shared_memory() {
  extern __shared__ __align__(128) char dynamic_shared_memory[];
  return reinterpret_cast<T*>(dynamic_shared_memory);
}

/// Division of non-negative numbers by a fixed one, as a multiplication and a shift (Granlund and Montgomery, "Division
/// by Invariant Integers using Multiplication", 1994). T is int or int64_t.
template <class T>
class Divisor {
 public:
  struct Result {
    T quotient, remainder;
  };

  Divisor() = default;
  Divisor(int64_t value) : value_(static_cast<T>(value)), shift_(std::bit_width(static_cast<Unsigned>(value - 1))) {
    multiplier_ = static_cast<Unsigned>((((__uint128_t{1} << shift_) - value) << 8 * sizeof(T)) / value + 1);
  }

  __host__ __device__ T value() const { return value_; }

  KINEMA_DEVICE Result divide(T n) const {
    const auto bits = static_cast<Unsigned>(n);
    const auto high =
        static_cast<Unsigned>(sizeof(T) == 4 ? __umulhi(bits, multiplier_) : __umul64hi(bits, multiplier_));
    const auto quotient = static_cast<T>((high + bits) >> shift_);
    return {quotient, n - quotient * value_};
  }

  /// Takes the fastest-moving coordinate off a flat index.
  KINEMA_DEVICE T peel(T& index) const {
    const Result result = divide(index);
    index = result.quotient;
    return result.remainder;
  }

 private:
  using Unsigned = std::make_unsigned_t<T>;
  T value_ = 1;
  int shift_ = 0;
  Unsigned multiplier_ = 1;
};

struct Plus {
  template <class T>
  KINEMA_DEVICE T operator()(T a, T b) const {
    return a + b;
  }
  KINEMA_DEVICE float2 operator()(float2 a, float2 b) const { return {a.x + b.x, a.y + b.y}; }
};

/// The value of the lane whose number differs from ours in the bits of `mask`. T is any whole number of words.
template <class T>
KINEMA_DEVICE T exchange(T value, int mask) {
  static_assert(sizeof(T) % 4 == 0);
  uint32_t words[sizeof(T) / 4];
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (uint32_t& word : words) word = __shfl_xor_sync(kAllLanes, word, mask);
  memcpy(&value, words, sizeof(T));
  return value;
}

/// Combines each run of `lanes` lanes, a power of two, and gives all of them the result. The whole warp calls it.
template <class T, class Combine = Plus>
KINEMA_DEVICE T warp_reduce(T value, Combine combine = {}, int lanes = kWarp) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    if (distance < lanes) value = combine(value, exchange(value, distance));
  }
  return value;
}

}  // namespace kinema::kernels::cuda
