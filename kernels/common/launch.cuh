// Launching kernels, and finding a thread's share of the work.
#pragma once

#include <algorithm>
#include <bit>
#include <limits>
#include <type_traits>

#include "kernels/backend/cuda.h"

#define KINEMA_DEVICE __device__ __forceinline__

namespace kinema::kernels::cuda {

inline constexpr int kWarp = 32;
inline constexpr int kBlock = 256;  ///< threads in a block, unless a kernel says otherwise

/// Grids have one axis, since only x goes past 65,535.
struct Grid {
  int64_t blocks;
  int threads = kBlock;
  int shared_bytes = 0;  ///< dynamic; see shared_memory()
};

/// A thread for each item.
inline Grid grid_for(int64_t items) { return {ceil_div(items, kBlock)}; }

KINEMA_DEVICE int64_t thread_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
KINEMA_DEVICE int lane_index() { return threadIdx.x % kWarp; }
KINEMA_DEVICE int warp_index() { return threadIdx.x / kWarp; }

template <class T = char>
KINEMA_DEVICE T* shared_memory() {
  extern __shared__ __align__(128) char dynamic_shared_memory[];
  return reinterpret_cast<T*>(dynamic_shared_memory);
}

/// Enqueues `kernel`. Arguments convert to its parameters' types as in a call.
template <class... Parameters>
void launch(const Context& context, void (*kernel)(Parameters...), const Grid& grid,
            std::type_identity_t<Parameters>... arguments) {
  require(grid.blocks <= std::numeric_limits<int32_t>::max(), "a tensor is too large for one CUDA launch: it needs ",
          grid.blocks, " blocks. Use a smaller batch");
  const auto* function = reinterpret_cast<const void*>(kernel);
  if (grid.shared_bytes > 48 << 10) allow_shared_memory(context, function, grid.shared_bytes);
  void* addresses[] = {&arguments...};
  check(cudaLaunchKernel(function, static_cast<unsigned>(grid.blocks), grid.threads, addresses, grid.shared_bytes,
                         stream_of(context)),
        "launch a kernel");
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

}  // namespace kinema::kernels::cuda
