#include <numeric>
#include <span>
#include <vector>

#include "kernels/pointwise/cpu.h"
#include "kernels/random/integers.h"
#include "kernels/random/random.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/random/cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd_random.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {
namespace {

/// `variate` for the kLanes words at `bits`.
HWY_INLINE Floats variates(Distribution distribution, const uint32_t* bits) {
  const auto top = hn::BitCast(IntTag(), hn::ShiftRight<8>(hn::LoadU(WordTag(), bits)));
  const Floats unit = Floats(hn::ConvertTo(FloatTag(), top)) * 0x1p-24F;
  if (distribution == Distribution::uniform) return unit;
  const Floats radius = sqrt(log(Floats(1.0F) - hn::DupEven(unit.raw)) * -2.0F);
  const Floats angle = Floats(hn::DupOdd(unit.raw)) * 6.2831853F;
  return radius * hn::OddEven(hn::Sin(FloatTag(), angle.raw), hn::Cos(FloatTag(), angle.raw));
}

void random_fill(const Context&, const RandomFill& call) {
  constexpr int64_t kRun = int64_t{4} * kLanes;
  const PhiloxLanes philox(call.draw.generator());
  const int64_t skipped = call.draw.offset % 4, n = call.out.numel();
  parallel_for(ceil_div(skipped + n, kRun), 4 * kRun, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t run = begin; run < end; ++run) {
      alignas(64) uint32_t bits[kRun];
      alignas(64) float spare[kRun];
      philox.write(bits, call.draw.offset / 4 + run * kLanes);
      const int64_t first = run * kRun - skipped, from = std::max<int64_t>(first, 0), to = std::min(first + kRun, n);
      float* values = to - from == kRun ? call.out.as<float>() + first : spare;
      for (int64_t i = 0; i < kRun; i += kLanes) {
        store(values + i, multiply_add(variates(call.distribution, bits + i), call.scale, call.shift));
      }
      if (values == spare) std::copy(spare + (from - first), spare + (to - first), call.out.as<float>() + from);
    }
  });
}

void random_integers(const Context&, const RandomIntegers& call) {
  constexpr int64_t kRun = int64_t{2} * kLanes;
  const PhiloxLanes philox(call.draw.generator());
  const int64_t skipped = call.draw.offset % 2, n = call.out.numel();
  parallel_for(ceil_div(skipped + n, kRun), 4 * kRun, [&](int64_t begin, int64_t end) HWY_ATTR {
    const RandomIntegers own = call;  // or each write would make the compiler read its numbers again
    for (int64_t run = begin; run < end; ++run) {
      alignas(64) uint64_t bits[kRun];
      philox.write(bits, own.draw.offset / 2 + run * kLanes);
      const int64_t first = run * kRun - skipped;
      for (int64_t i = std::max<int64_t>(first, 0); i < std::min(first + kRun, n); ++i)
        own.out.as<int64_t>()[i] = random_integer(bits[i - first], own.low, own.range);
    }
  });
}

void random_rows(const Context&, const RandomRows& call) {
  const Philox generator = call.draw.generator();
  const int64_t count = call.out.size(1);
  parallel_for(call.out.numel(), 256, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      call.out.as<int64_t>()[i] = random_row(generator, i / count, i % count, call.population);
    }
  });
}

void apply_dropout(const Context&, const ApplyDropout& call) {
  constexpr int64_t kRun = DropoutRun::kCapacity;
  const int64_t n = call.out.numel();
  parallel_for(ceil_div(n, kRun), 4 * kRun, [&](int64_t begin, int64_t end) HWY_ATTR {
    const Span out = call.out, x = call.x, addend = call.addend;
    DropoutRun mask(call.dropout);
    for (int64_t first = begin * kRun; first < std::min(n, end * kRun); first += kRun) {
      const int64_t length = std::min(kRun, n - first);
      mask.draw(first, length);
      for_each_vector(length, all_usual(x, out), [&](int64_t i, int count) KINEMA_INLINE {
        x.prefetch(first + i);
        out.prefetch(first + i);
        if (addend) addend.prefetch(first + i);
        const Floats kept = mask.apply(i, x.load(first + i, count));
        out.store(first + i, addend ? addend.load(first + i, count) + kept : kept, count);
      });
    }
  });
}

/// Zeroes the weights of the classes that are cut.
void truncate(const SampleCategorical& call, std::span<float> weights) {
  if (std::ranges::any_of(weights, [](float weight) { return std::isnan(weight); })) return;
  std::vector<float> kept(weights.begin(), weights.end());
  std::ranges::sort(kept, std::greater());
  if (call.top_k > 0) std::erase_if(kept, [least = kept[call.top_k - 1]](float weight) { return weight < least; });
  double wanted = call.top_p * std::accumulate(kept.begin(), kept.end(), 0.0);
  auto last = kept.begin();
  while (last + 1 != kept.end() && (wanted -= *last) > 0) ++last;
  for (float& weight : weights) weight = weight < *last ? 0 : weight;
}

void sample_categorical(const Context& context, const SampleCategorical& call) {
  const int64_t rows = call.logits.size(0), classes = call.logits.size(1);
  float* all_weights = context.scratch<float>(rows * classes);
  parallel_for(rows, 8 * classes, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      const float* logits = call.logits.as<float>() + row * classes;
      float* weights = all_weights + row * classes;
      const float top = *std::max_element(logits, logits + classes);
      for_each_vector(classes, [&](int64_t i, int count) KINEMA_INLINE {
        store(weights + i, exp((load(logits + i, count) - top) / call.temperature), count);
      });
      if (call.truncates()) truncate(call, {weights, weights + classes});
      double total = 0;
      for (int64_t i = 0; i < classes; ++i) total += weights[i];
      const double target = total * call.uniform.as<float>()[row];
      int64_t chosen = 0;
      for (double below = weights[0]; chosen + 1 < classes && !(below > target);) below += weights[++chosen];
      call.out.as<int64_t>()[row] = std::isnan(total) ? -1 : chosen;
    }
  });
}

}  // namespace

void drop_rows(const Dropout& dropout, int64_t first, const Rows* operands, int64_t rows, int64_t columns) {
  DropoutRun mask(dropout);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t start = 0; start < columns; start += DropoutRun::kCapacity) {
      const auto at = [&](const Rows& all) { return Span(all.data, all.dtype) + (row * all.stride + start); };
      const Span out = at(operands[0]), x = at(operands[1]);
      const int64_t length = std::min(DropoutRun::kCapacity, columns - start);
      mask.draw(first + row * columns + start, length);
      for_each_vector(length, all_usual(x, out), [&](int64_t i, int count) KINEMA_INLINE {
        out.store(i, mask.apply(i, x.load(i, count)), count);
      });
    }
  }
}

void add_random_kernels(KernelTable& table) {
  table.add(random_fill);
  table.add(random_integers);
  table.add(random_rows);
  table.add(apply_dropout);
  table.add(sample_categorical);
}

}  // namespace kinema::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
KINEMA_CPU_FAMILY(random)

namespace kinema::kernels::cpu {
HWY_EXPORT(drop_rows);
void drop_tile(const Dropout& dropout, int64_t first, const Rows* operands, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(drop_rows)(dropout, first, operands, rows, columns);
}
}  // namespace kinema::kernels::cpu
#endif
