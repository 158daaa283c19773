// Drawing a class for each row, and looking up its embedding. A block takes a row, and a thread a run of classes. Sums
// are f64, so that their order hardly ever decides.
#include "kernels/common/pack.cuh"
#include "kernels/common/warp.cuh"
#include "kernels/decode/cuda.h"

namespace kinema::kernels::cuda {
namespace {

struct Drawing {
  Release release;
  int64_t* chosen;
  const float *logits, *uniform;
  int64_t classes;
  float temperature, top_p;
  int top_k;
  Teams block;
  Span out, table, addend;  ///< absent without an embedding
  int64_t width, entries, first_row, addend_strides[2];
};

/// The largest bound that `is_enough`, which holds at 0 and not above 1. Such floats are ordered as their bits are.
template <class Test>
KINEMA_DEVICE float highest_bound(Test is_enough) {
  uint32_t bits = 0;
#pragma unroll 1
  for (uint32_t bit = 1 << 29; bit > 0; bit /= 2) bits |= is_enough(__uint_as_float(bits | bit)) ? bit : 0;
  return __uint_as_float(bits);
}

__global__ void __launch_bounds__(kBlock) sample_kernel(const __grid_constant__ Drawing call) {
  start(call.release);
  const int64_t row = blockIdx.x, classes = call.classes;
  const int64_t run = ceil_div(classes, kBlock), begin = threadIdx.x * run, end = min(classes, begin + run);
  const float* const logits = call.logits + row * classes;
  const Teams& block = call.block;

  await_inputs(call.release);
  const float uniform = call.uniform[row];
  float top = -kInfinity;
#pragma unroll 4
  for (int64_t i = begin; i < end; ++i) top = fmaxf(top, logits[i]);
  top = block.reduce(top, Larger());

  const auto weight = [&](int64_t i, float least) {
    const float value = expf((logits[i] - top) / call.temperature);
    return value < least ? 0 : value;
  };
  const auto own_sum = [&](float least, bool counts = false) {
    double sum = 0;
#pragma unroll 1
    for (int64_t i = begin; i < end; ++i) sum += counts ? weight(i, least) > 0 : weight(i, least);
    return sum;
  };
  float least = 0;
  if (call.top_k > 0)
    least = highest_bound([&](float bound) { return block.reduce(own_sum(bound, true)) >= call.top_k; });
  if (call.top_p < 1) {
    const double wanted = call.top_p * block.reduce(own_sum(least));
    least = fmaxf(least, highest_bound([&](float bound) { return block.reduce(own_sum(bound)) >= wanted; }));
  }
  const Scan<double> scan = block_scan(own_sum(least));

  const double target = scan.total * uniform;
  double below = scan.before;
  int64_t chosen = classes - 1;
#pragma unroll 1
  for (int64_t i = begin; i < min(end, chosen); ++i) {
    if ((below += weight(i, least)) > target) chosen = i;
  }
  chosen = block.reduce(chosen, [](int64_t a, int64_t b) { return min(a, b); });
  if (isnan(scan.total)) chosen = -1;
  if (threadIdx.x == 0) call.chosen[row] = chosen;

  const int64_t entry = call.first_row + chosen;
#pragma unroll 1
  for (int64_t i = threadIdx.x; i < call.width; i += kBlock) {
    const float added =
        call.addend ? call.addend.get(row * call.addend_strides[0] + i * call.addend_strides[1]) : -0.0F;
    call.out.set(row * call.width + i,
                 entry < 0 || entry >= call.entries ? NAN : call.table.get(entry * call.width + i) + added);
  }
}

void draw_and_embed(const Context& context, const DrawAndEmbed& call) {
  const SampleCategorical& draw = call.draw;
  Drawing given{release_of(call.overlap),
                draw.out.as<int64_t>(),
                draw.logits.as<float>(),
                draw.uniform.as<float>(),
                draw.logits.size(1),
                draw.temperature,
                draw.top_p,
                draw.top_k,
                Teams(kBlock),
                call.out,
                call.table,
                call.addend};
  if (call.out) given.width = call.table.size(1), given.entries = call.table.size(0), given.first_row = call.first_row;
  if (call.addend) std::ranges::copy(call.addend.strides, given.addend_strides);
  launch_overlapping(context, call.overlap, reinterpret_cast<const void*>(sample_kernel), draw.logits.size(0), kBlock,
                     &given);
}

}  // namespace

void add_categorical(KernelTable& table) {
  table.add(draw_and_embed);
  table.add<SampleCategorical>(
      [](const Context& context, const SampleCategorical& call) { draw_and_embed(context, {call}); });
}

}  // namespace kinema::kernels::cuda
