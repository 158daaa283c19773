#include "kernels/one_pass/one_pass.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/one_pass/cpu_rows.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {
namespace {

/// With `filler` in the lanes beyond the row's end.
HWY_INLINE Floats load_or(float filler, const float* from, int count) {
  return count == kLanes ? load(from) : select(first_lanes(count), load(from, count), filler);
}

KINEMA_INTERLEAVED void softmax_of_row(float* out, const float* x, int64_t n, bool is_log) {
  Floats tops = -kInfinity;
  for_each_vector(n, [&](int64_t i, int count) KINEMA_INLINE { tops = max(tops, load_or(-kInfinity, x + i, count)); });
  const float top = max_of_lanes(tops);

  constexpr int64_t kPiece = 2048;  // keeps the error of a long row's sum small
  double total = 0;
  for (int64_t start = 0; start < n; start += kPiece) {
    Floats sums = 0.0F;
    for_each_vector_abreast(
        std::min(kPiece, n - start), true,
        [&](int64_t i, int count)
            KINEMA_INLINE { return bounded_exp(load_or(-kInfinity, x + start + i, count) - top); },
        [&](int64_t i, int count, Floats weight) KINEMA_INLINE {
          sums += weight;
          store(out + start + i, weight, count);
        });
    total += sum_of_lanes(sums);
  }
  const float normaliser = is_log ? std::log(static_cast<float>(total)) : 1 / static_cast<float>(total);
  for_each_vector(n, [&](int64_t i, int count) KINEMA_INLINE {
    store(out + i, is_log ? load(x + i, count) - top - normaliser : load(out + i, count) * normaliser, count);
  });
}

void softmax(const Context&, const Softmax& call) {
  const int64_t n = call.x.size(1);
  parallel_for(call.x.size(0), 4 * n, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row)
      softmax_of_row(call.out.as<float>() + row * n, call.x.as<float>() + row * n, n, call.is_log);
  });
}

/// In f64, where partial products seldom overflow or become subnormal, which is slow.
void row_products(const Context&, const RowProducts& call) {
  const int64_t n = call.x.size(1);
  parallel_for(call.x.size(0), n, [&](int64_t begin, int64_t end) HWY_ATTR {
    const hn::ScalableTag<double> wide;
    const hn::Rebind<float, decltype(wide)> narrow;
    for (int64_t row = begin; row < end; ++row) {
      const float* x = call.x.as<float>() + row * n;
      auto first = hn::Set(wide, 1), second = first;
      int64_t i = 0;
      for (; i + kLanes <= n; i += kLanes) {
        first = hn::Mul(first, hn::PromoteTo(wide, hn::LoadU(narrow, x + i)));
        second = hn::Mul(second, hn::PromoteTo(wide, hn::LoadU(narrow, x + i + kLanes / 2)));
      }
      double lanes[kLanes / 2], product = 1;
      hn::StoreU(hn::Mul(first, second), wide, lanes);
      for (const double lane : lanes) product *= lane;
      for (; i < n; ++i) product *= x[i];
      call.out.as<float>()[row] = static_cast<float>(product);
    }
  });
}

void reverse_rows(const Context&, const ReverseRows& call) {
  const int64_t n = call.x.size(1);
  parallel_for(call.x.size(0), n, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      const float* x = call.x.as<float>() + row * n;
      float* out = call.out.as<float>() + row * n;
      int64_t i = 0;
      for (; i + kLanes <= n; i += kLanes) store(out + i, hn::Reverse(FloatTag(), load(x + n - i - kLanes).raw));
      std::reverse_copy(x, x + n - i, out + i);
    }
  });
}

void triangle(const Context&, const Triangle& call) {
  const int64_t rows = call.x.size(1), n = call.x.size(2), size = size_of(call.x.dtype);
  parallel_for(call.x.size(0) * rows, n, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t left = std::clamp<int64_t>(row % rows + call.diagonal + (call.is_lower ? 1 : 0), 0, n);
      const int64_t kept = call.is_lower ? left : n - left, first = row * n + (call.is_lower ? 0 : left);
      std::memcpy(address(call.out, first), address(call.x, first), kept * size);
      std::memset(address(call.out, row * n + (call.is_lower ? left : 0)), 0, (n - kept) * size);
    }
  });
}

}  // namespace

void add_row_passes_kernels(KernelTable& table) {
  table.add(softmax);
  table.add(row_products);
  table.add(reverse_rows);
  table.add(triangle);
}

}  // namespace kinema::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
KINEMA_CPU_FAMILY(row_passes)
#endif
