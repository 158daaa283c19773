// Hopper's tensor-core products. A warpgroup, which is four neighbouring warps, makes 64 rows of sums. Each warp has 16
// of them, in the Accumulators that mma.sync would use. T is BFloat16 or Float16, and one product is 16 deep.
//
// Products run in the background: `begin_products`, any number of `wgmma`, `commit_products`, `wait_for_products`.
#pragma once

#include "kernels/common/hopper.h"
#include "kernels/common/tile.cuh"

namespace kinema::kernels::cuda {

inline constexpr int kGroupRows = 64;
inline constexpr int kWgmmaDepth = 16;

/// Where a factor lies in shared memory. Its rows there run along k or, if transposed, there is one for each k.
template <bool kTransposed>
struct Factor {
  uint64_t descriptor;
};

/// A matrix in shared memory as tensor copies leave it: one panel after another, each of kRows rows and aligned to 1024
/// bytes, with the 128-byte swizzle.
template <int kRows>
struct Panels {
  static constexpr int kRowBytes = 2 * kPanel, kPanelBytes = kRows * kRowBytes;

  uint32_t address;

  /// Columns k to k + 16.
  KINEMA_DEVICE Factor<false> columns(int k) const { return {describe(k / kPanel * kPanelBytes + k % kPanel * 2, 16)}; }
  /// Rows k to k + 16.
  KINEMA_DEVICE Factor<true> rows(int k) const { return {describe(k * kRowBytes, kPanelBytes)}; }

 private:
  /// The fields count chunks: the start, the step to the next panel, and the step to the next eight rows.
  KINEMA_DEVICE uint64_t describe(uint32_t offset, uint32_t panel_step) const {
    constexpr uint64_t kSwizzle128 = uint64_t{1} << 62, kEightRows = uint64_t{8 * kRowBytes / 16} << 32;
    return kSwizzle128 | kEightRows | ((address / 16 & 0x3fff) + offset / 16 + (panel_step / 16 << 16));
  }
};

/// Keeps the compiler from moving work on these registers past the instructions that start or end a product.
template <int kCount>
KINEMA_DEVICE void pin(Accumulator (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < 4 * kCount; ++i) asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
}

template <int kCount>
KINEMA_DEVICE void pin(FragmentA (&fragments)[kCount]) {
#pragma unroll
  for (int i = 0; i < 4 * kCount; ++i) asm volatile("" : "+r"(fragments[i / 4].word[i % 4])::"memory");
}

/// Takes all the registers that the products will use and that were written since the last ones.
template <class... Registers>
KINEMA_DEVICE void begin_products(Registers&... registers) {
  (pin(registers), ...);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

KINEMA_DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits for all but the last kPending commits. Takes the sums that are then ready.
template <int kPending = 0, class... Sums>
KINEMA_DEVICE void wait_for_products(Sums&... sums) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
  (pin(sums), ...);
}

// clang-format off
#define KINEMA_NAMES_32 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define KINEMA_NAMES_64 KINEMA_NAMES_32 \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define KINEMA_NAMES_72 KINEMA_NAMES_64 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define KINEMA_NAMES_128 KINEMA_NAMES_72 \
  ", %72, %73, %74, %75, %76, %77, %78, %79, " \
  "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, " \
  "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
  "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define KINEMA_SUMS_4(n) "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])
#define KINEMA_SUMS_16(n) KINEMA_SUMS_4(n), KINEMA_SUMS_4(n + 1), KINEMA_SUMS_4(n + 2), KINEMA_SUMS_4(n + 3)
#define KINEMA_SUMS_32(n) KINEMA_SUMS_16(n), KINEMA_SUMS_16(n + 4)
#define KINEMA_SUMS_64(n) KINEMA_SUMS_32(n), KINEMA_SUMS_32(n + 8)
#define KINEMA_SUMS_72(n) KINEMA_SUMS_64(n), KINEMA_SUMS_4(n + 16), KINEMA_SUMS_4(n + 17)
#define KINEMA_SUMS_128(n) KINEMA_SUMS_64(n), KINEMA_SUMS_64(n + 16)
#define KINEMA_WGMMA_OF(TYPES, COLUMNS, SUMS, FACTORS, ...)                                                      \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #COLUMNS "k16.f32." TYPES " {" KINEMA_NAMES_##SUMS "}, " FACTORS \
               : KINEMA_SUMS_##SUMS(0) : __VA_ARGS__)
#define KINEMA_WGMMA(COLUMNS, ...)                                                                      \
  if constexpr (8 * kCount == COLUMNS && std::is_same_v<T, BFloat16>) KINEMA_WGMMA_OF("bf16.bf16", COLUMNS, __VA_ARGS__); \
  if constexpr (8 * kCount == COLUMNS && std::is_same_v<T, Float16>) KINEMA_WGMMA_OF("f16.f16", COLUMNS, __VA_ARGS__)

/// sums += a b^T, or without kAdds sums = a b^T, for 64, 128, 144 or 256 columns. The whole warpgroup calls it.
template <class T, bool kAdds = true, int kCount, bool kTransposedA, bool kTransposedB>
KINEMA_DEVICE void wgmma(Accumulator (&sums)[kCount], Factor<kTransposedA> a, Factor<kTransposedB> b) {
  static_assert(kCount == 8 || kCount == 16 || kCount == 18 || kCount == 32);
#define KINEMA_FACTORS "l"(a.descriptor), "l"(b.descriptor), "n"(int{kAdds}), "n"(int{kTransposedA}), "n"(int{kTransposedB})
  KINEMA_WGMMA(64, 32, "%32, %33, %34, 1, 1, %35, %36;", KINEMA_FACTORS);
  KINEMA_WGMMA(128, 64, "%64, %65, %66, 1, 1, %67, %68;", KINEMA_FACTORS);
  KINEMA_WGMMA(144, 72, "%72, %73, %74, 1, 1, %75, %76;", KINEMA_FACTORS);
  KINEMA_WGMMA(256, 128, "%128, %129, %130, 1, 1, %131, %132;", KINEMA_FACTORS);
#undef KINEMA_FACTORS
}

/// The same with each warp's rows of `a` in registers, for 64 or 128 columns.
template <class T, bool kAdds = true, int kCount, bool kTransposedB>
KINEMA_DEVICE void wgmma(Accumulator (&sums)[kCount], const FragmentA& a, Factor<kTransposedB> b) {
  static_assert(kCount == 8 || kCount == 16);
#define KINEMA_FACTORS "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]), "l"(b.descriptor), \
                       "n"(int{kAdds}), "n"(int{kTransposedB})
  KINEMA_WGMMA(64, 32, "{%32, %33, %34, %35}, %36, %37, 1, 1, %38;", KINEMA_FACTORS);
  KINEMA_WGMMA(128, 64, "{%64, %65, %66, %67}, %68, %69, 1, 1, %70;", KINEMA_FACTORS);
#undef KINEMA_FACTORS
}
// clang-format on

#undef KINEMA_WGMMA
#undef KINEMA_WGMMA_OF
#undef KINEMA_SUMS_128
#undef KINEMA_SUMS_72
#undef KINEMA_SUMS_64
#undef KINEMA_SUMS_32
#undef KINEMA_SUMS_16
#undef KINEMA_SUMS_4
#undef KINEMA_NAMES_128
#undef KINEMA_NAMES_72
#undef KINEMA_NAMES_64
#undef KINEMA_NAMES_32

}  // namespace kinema::kernels::cuda
