// Each worker streams its share of the weights past all the rows, and widens them in registers.
#include "kernels/gemm/int8.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/cpu_int8.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int kColumns = 4;

HWY_INLINE Floats load_bytes(const uint8_t* from) {
  const hn::Rebind<uint8_t, FloatTag> bytes;
  return hn::ConvertTo(FloatTag(), hn::PromoteTo(hn::Rebind<int32_t, FloatTag>(), hn::LoadU(bytes, from)));
}

/// kRows rows by kColumns columns that lie `step` apart, so that the hardware sees a few long streams. Those past the
/// end repeat the last.
template <int kRows>
void multiply_tile(const Int8Gemm& call, int64_t first_row, int64_t first_column, int64_t step, int64_t end) {
  constexpr int64_t kRun = Int8Gemm::kRun;
  const int64_t depth = call.x.size(1), width = call.out.size(1);
  const auto row = [&](int i) { return std::min(first_row + i, call.x.size(0) - 1); };
  const auto column = [&](int j) { return std::min(first_column + j * step, end - 1); };
  const float *x = call.x.as<float>(), *scales = call.scales.as<float>();
  const uint8_t* weights = call.weights.as<uint8_t>();

  Floats sums[kRows * kColumns];
#pragma GCC unroll 16
  for (Floats& sum : sums) sum = 0.0F;
  for (int64_t run = 0; run < depth; run += kRun) {
#pragma GCC unroll 4
    for (int j = 0; j < kColumns; ++j) {
      const uint64_t start = column(j) * depth + run;
      const Floats scale = scales[start / kRun], offset = scale * Floats(-static_cast<float>(Int8Gemm::kZero));
      __builtin_prefetch(weights + start + 1024);
#pragma GCC unroll 8
      for (int k = 0; k < kRun; k += kLanes) {
        const Floats weight = multiply_add(load_bytes(weights + start + k), scale, offset);
#pragma GCC unroll 4
        for (int i = 0; i < kRows; ++i)
          sums[i * kColumns + j] = multiply_add(load(x + row(i) * depth + run + k), weight, sums[i * kColumns + j]);
      }
    }
  }
#pragma GCC unroll 16
  for (int n = 0; n < kRows * kColumns; ++n) {
    const int64_t own = column(n % kColumns);
    const float total = sum_of_lanes(sums[n]) + (call.bias ? call.bias.as<float>()[own] : 0);
    Span(call.out).store(row(n / kColumns) * width + own, total, 1);
  }
}

void int8_gemm(const Context&, const Int8Gemm& call) {
  constexpr int64_t kBand = 64;  // rows that stay in the cache
  const int64_t rows = call.x.size(0), columns = call.out.size(1);
  parallel_for(ceil_div(columns, kColumns), kColumns * call.x.numel(), [&](int64_t begin, int64_t end) HWY_ATTR {
    const int64_t step = end - begin, first = begin * kColumns, last = std::min(end * kColumns, columns);
    for (int64_t band = 0; band < rows; band += kBand) {
      for (int64_t column = first; column < first + step; ++column) {
        for (int64_t row = band; row < std::min(rows, band + kBand); row += 4)
          (row + 1 == rows ? multiply_tile<1> : multiply_tile<4>)(call, row, column, step, last);
      }
    }
  });
}

}  // namespace

void add_int8_kernels(KernelTable& table) { table.add(int8_gemm); }

}  // namespace kinema::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
KINEMA_CPU_FAMILY(int8)
#endif
