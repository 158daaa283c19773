#include "kernels/loss/loss.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/loss/cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd_tile.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Floats read(Span logits, int64_t i, int count) {
  return count == kLanes ? logits.load(i) : select(first_lanes(count), logits.load(i, count), -kInfinity);
}

float top_of(const Span logits, int64_t classes) {
  Floats tops = -kInfinity;
  for_each_vector(classes, [&](int64_t i, int count) KINEMA_INLINE { tops = max(tops, read(logits, i, count)); });
  return max_of_lanes(tops);
}

/// The sum of exp(logits - top). The same loop finds the top of the `next` row, so that memory never rests.
KINEMA_INTERLEAVED std::pair<float, float> sum_and_next_top(const Span logits, float top, int64_t classes,
                                                            int64_t to_next) {
  const Span next = logits + to_next;
  Floats sums = 0.0F, tops = -kInfinity;
  const auto power = [&](int64_t i, int count) KINEMA_INLINE {
    next.prefetch(i);
    return exp2</*kRough=*/false>((read(logits, i, count) - top) * kLog2E);
  };
  for_each_vector_abreast(classes, all_usual(logits), power, [&](int64_t i, int count, Floats term) KINEMA_INLINE {
    sums += term;
    tops = max(tops, read(next, i, count));
  });
  return {sum_of_lanes(sums), max_of_lanes(tops)};
}

void cross_entropy_forward(const Context&, const CrossEntropyForward& call) {
  const int64_t classes = call.logits.size(1);
  parallel_for(call.logits.size(0), 3 * classes, [&](int64_t begin, int64_t end) HWY_ATTR {
    float top = top_of(Span(call.logits) + begin * classes, classes);
    for (int64_t row = begin; row < end; ++row) {
      const Span logits = Span(call.logits) + row * classes;
      const auto [sum, next_top] = sum_and_next_top(logits, top, classes, row + 1 < end ? classes : 0);
      const float above_top = std::log(sum);
      const int64_t target = call.target.as<int64_t>()[row];
      call.log_sum.as<float>()[row] = top + above_top;
      call.loss.as<float>()[row] =
          target >= 0 && target < classes ? top - logits[target] + above_top : std::numeric_limits<float>::quiet_NaN();
      top = next_top;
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
