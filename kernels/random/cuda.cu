#include "kernels/common/pack.cuh"
#include "kernels/jit/cuda_calls.h"
#include "kernels/random/integers.h"
#include "kernels/random/random.h"

namespace kinema::kernels::cuda {
namespace {

/// A thread for each block of the draw that the call touches.
__global__ void __launch_bounds__(kBlock)
    random_fill_kernel(float* out, int64_t n, Distribution distribution, Draw draw, float scale, float shift) {
  const int64_t block = draw.offset / 4 + thread_index();
  const RandomBits bits = draw.generator()(block);
  const int64_t first = 4 * block - draw.offset;
  float x[4];
#pragma unroll
  for (int word = 0; word < 4; ++word) x[word] = fmaf(variate(distribution, bits, word), scale, shift);
  if (first >= 0 && first + 4 <= n && reinterpret_cast<uintptr_t>(out + first) % 16 == 0) {
    return __stwb(reinterpret_cast<float4*>(out + first), {x[0], x[1], x[2], x[3]});
  }
#pragma unroll
  for (int word = 0; word < 4; ++word) {
    if (first + word >= 0 && first + word < n) out[first + word] = x[word];
  }
}

void random_fill(const Context& context, const RandomFill& call) {
  const int64_t n = call.out.numel();
  launch(context, random_fill_kernel, grid_for(ceil_div(call.draw.offset % 4 + n, 4)), call.out.as<float>(), n,
         call.distribution, call.draw, call.scale, call.shift);
}

__global__ void __launch_bounds__(kBlock)
    random_integers_kernel(int64_t* out, int64_t n, int64_t low, uint64_t range, Draw draw) {
  const int64_t i = thread_index(), element = draw.offset + i;
  const RandomBits bits = draw.generator()(element / 2);
  const uint64_t first = uint64_t{bits.word[1]} << 32 | bits.word[0],
                 second = uint64_t{bits.word[3]} << 32 | bits.word[2];
  if (i < n) out[i] = random_integer(element % 2 == 0 ? first : second, low, range);
}

void random_integers(const Context& context, const RandomIntegers& call) {
  const int64_t n = call.out.numel();
  launch(context, random_integers_kernel, grid_for(n), call.out.as<int64_t>(), n, call.low, call.range, call.draw);
}

__global__ void __launch_bounds__(kBlock)
    random_rows_kernel(int64_t* out, int64_t n, int64_t count, int64_t population, Draw draw) {
  const int64_t i = thread_index();
  if (i < n) out[i] = random_row(draw.generator(), i / count, i % count, population);
}

void random_rows(const Context& context, const RandomRows& call) {
  const int64_t n = call.out.numel();
  launch(context, random_rows_kernel, grid_for(n), call.out.as<int64_t>(), n, call.out.size(1), call.population,
         call.draw);
}

__global__ void __launch_bounds__(kBlock) dropout_kernel(Span out, Span x, Span addend, int64_t n, Dropout dropout) {
  const int64_t i = thread_index() * kPack;
  const int count = pack_count(n - i);
  const Fetched input = x.fetch(i, count), added = addend.fetch(i, count);
  out.store(i, dropped(dropout, i, input.values()) + added.values(), count);
}

void apply_dropout(const Context& context, const ApplyDropout& call) {
  if (jit::run(context, call)) return;
  const int64_t n = call.out.numel();
  launch(context, dropout_kernel, grid_for(ceil_div(n, kPack)), call.out, call.x, call.addend, n, call.dropout);
}

}  // namespace

void add_random(KernelTable& table) {
  table.add(random_fill);
  table.add(random_integers);
  table.add(random_rows);
  table.add(apply_dropout);
}

}  // namespace kinema::kernels::cuda
