#include "kernels/loss/loss.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/loss/cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd_tile.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {
namespace {

/// The largest of a row's logits, and how far the logarithm of the sum of their exponentials lies above it.
KINEMA_INTERLEAVED std::pair<float, float> log_sum_of(const Span logits, int64_t classes) {
  const auto read = [&](int64_t i, int count) KINEMA_INLINE {
    return count == kLanes ? logits.load(i) : select(first_lanes(count), logits.load(i, count), -kInfinity);
  };
  Floats tops = -kInfinity, sums = 0.0F;
  Floats others = tops;  // take turns, to halve the chain
  for_each_vector(classes, all_usual(logits), [&](int64_t i, int count) KINEMA_INLINE {
    const Floats next = max(others, read(i, count));
    others = tops;
    tops = next;
  });
  const float top = max_of_lanes(max(tops, others));
  const auto power = [&](int64_t i, int count) KINEMA_INLINE {
    logits.prefetch(i);
    return exp2</*kRough=*/false>((read(i, count) - top) * kLog2E);
  };
  for_each_vector_abreast(classes, all_usual(logits), power,
                          [&](int64_t, int, Floats term) KINEMA_INLINE { sums += term; });
  return {top, std::log(sum_of_lanes(sums))};
}

void cross_entropy_forward(const Context&, const CrossEntropyForward& call) {
  const int64_t classes = call.logits.size(1);
  parallel_for(call.logits.size(0), 3 * classes, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      const Span logits = Span(call.logits) + row * classes;
      const auto [top, above_top] = log_sum_of(logits, classes);
      const int64_t target = call.target.as<int64_t>()[row];
      call.log_sum.as<float>()[row] = top + above_top;
      call.loss.as<float>()[row] =
          target >= 0 && target < classes ? top - logits[target] + above_top : std::numeric_limits<float>::quiet_NaN();
    }
  });
}

void cross_entropy_backward(const Context&, const CrossEntropyBackward& call) {
  const int64_t classes = call.logits.size(1);
  parallel_for(call.logits.size(0), 3 * classes, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      const Span logits = Span(call.logits) + row * classes, dlogits = Span(call.dlogits) + row * classes;
      const float log_sum = call.log_sum.as<float>()[row], dloss = call.dloss.as<float>()[row * call.dloss.stride(0)];
      for_each_vector(classes, [&](int64_t i, int count) KINEMA_INLINE {
        dlogits.store(i, bounded_exp(logits.load(i, count) - log_sum) * dloss, count);
      });
      if (const int64_t target = call.target.as<int64_t>()[row]; target >= 0 && target < classes) {
        dlogits.store(target, std::expm1(logits[target] - log_sum) * dloss, 1);
      }
    }
  });
}

}  // namespace

void add_loss_kernels(KernelTable& table) {
  table.add(cross_entropy_forward);
  table.add(cross_entropy_backward);
}

}  // namespace kinema::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
KINEMA_CPU_FAMILY(loss)
#endif
