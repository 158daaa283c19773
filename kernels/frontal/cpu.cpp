#include "kernels/frontal/frontal.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/frontal/cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE void add_scaled(float* to, float factor, const float* from, int64_t n) {
  for_each_vector(n, [&](int64_t i, int count) KINEMA_INLINE {
    store(to + i, multiply_add(factor, load(from + i, count), load(to + i, count)), count);
  });
}

/// Only the upper triangles are kept up to date.
void solve(float* x, float* fronts, int64_t blocks, int64_t width, int64_t stride, float damping) {
  const auto row = [&](int64_t t, int64_t i) { return fronts + (t * width + i) * (width + 1); };
  const auto pivots_of = [&](int64_t t) { return t + 1 < blocks ? stride : width; };

  for (int64_t t = 0; t < blocks; ++t) {
    for (int64_t k = 0; k < pivots_of(t); ++k) {
      float* above = row(t, k);
      above[k] = above[k] + damping > 0 ? 1 / (above[k] + damping) : NAN;
      for (int64_t i = k + 1; i < width; ++i) {
        if (above[i] != 0) add_scaled(row(t, i) + i, -above[i] * above[k], above + i, width + 1 - i);
      }
    }
    for (int64_t i = pivots_of(t); i < width; ++i) {
      float* next = row(t + 1, i - stride);
      add_scaled(next + i - stride, 1, row(t, i) + i, width - i);
      next[width] += row(t, i)[width];
    }
  }

  for (int64_t t = blocks - 1; t >= 0; --t) {
    float* own = x + t * stride;
    for (int64_t k = pivots_of(t) - 1; k >= 0; --k) {
      const float *factor = row(t, k) + k + 1, *known = own + k + 1;
      Floats sums = 0.0F;
      for_each_vector(width - k - 1, [&](int64_t i, int count) KINEMA_INLINE {
        sums = multiply_add(load(factor + i, count), load(known + i, count), sums);
      });
      own[k] = (row(t, k)[width] - sum_of_lanes(sums)) * row(t, k)[k];
    }
  }
}

void frontal_solve(const Context&, const FrontalSolve& call) {
  const int64_t blocks = call.fronts.size(1), width = call.fronts.size(2), size = blocks * width * (width + 1);
  parallel_for(call.x.size(0), size * call.stride, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t i = begin; i < end; ++i) {
      solve(call.x.as<float>() + i * call.x.size(1), call.fronts.as<float>() + i * size, blocks, width, call.stride,
            call.damping.as<float>()[i]);
    }
  });
}

}  // namespace

void add_frontal_kernels(KernelTable& table) { table.add(frontal_solve); }

}  // namespace kinema::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
KINEMA_CPU_FAMILY(frontal)
#endif
