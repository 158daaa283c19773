// Code search. Products are taken as [codes, rows of z], so each lane keeps the best code of one row.
#include "kernels/common/worker_scratch.h"
#include "kernels/vq/vq.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/vq/cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd_tile.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {
namespace {

template <bool kPairs>
void search_book(const Context& context, const NearestCode& call, int64_t book) {
  using T = Tiles<kPairs>;
  const int64_t n = call.z.size(0), books = call.z.size(1), count = call.codes.size(1);
  const auto width = static_cast<int>(call.z.size(2));
  const int64_t stride = T::row_words(width);

  float* packed = context.scratch<float>(round_up(count, kTile) * stride);
  float* norms = context.scratch<float>(count);
  parallel_for(ceil_div(count, kTile), kTile * width, [&](int64_t begin, int64_t end) HWY_ATTR {
    const Span codes = Span(call.codes) + book * count * width;
    for (int64_t k = begin * kTile; k < std::min(count, end * kTile); ++k) {
      if (k % kTile == 0) T::pack_rows(packed + k * stride, {codes + k * width, width, rows_in_tile(count, k), width});
      Floats sum = 0.0F;
      for_each_vector(width, [&](int64_t i, int lanes) KINEMA_INLINE {
        const Floats value = codes.load(k * width + i, lanes);
        sum = multiply_add(value, value, sum);
      });
      norms[k] = sum_of_lanes(sum);
    }
  });

  const float* const broken = std::find_if(norms, norms + count, [](float norm) { return std::isnan(norm); });
  const bool is_broken = broken != norms + count;

  const auto rows_from = [&](int64_t first) {
    return TileSource{Span(call.z) + (first * books + book) * width, books * width, rows_in_tile(n, first), width};
  };
  const int workers = threads_for(work_of_flops(call.flops()));
  const WorkerScratch<float> transposed(context, workers, stride * kTile);
  parallel_tasks(ceil_div(n, kTile), workers, [&](int64_t tile, int worker) HWY_ATTR {
    const int64_t first_row = tile * kTile;
    const int rows = rows_in_tile(n, first_row);
    float* z = transposed[worker];
    T::pack_transposed(z, rows_from(first_row));
    Lookahead ahead;
    if (first_row + kTile < n) ahead.add(rows_from(first_row + kTile));

    alignas(64) float products[kTile * kTile], nearest[kTile];
    alignas(64) int32_t chosen[kTile];
    std::fill_n(nearest, kTile, is_broken ? -kInfinity : kInfinity);
    std::fill_n(chosen, kTile, is_broken ? static_cast<int32_t>(broken - norms) : 0);
    for (int64_t first = 0; first < count; first += kTile) {
      const int codes = rows_in_tile(count, first);
      T::multiply({products, {packed + first * stride, stride, 1}, z, kTile, T::words(width)}, codes, rows, ahead);
      for (int i = 0; i < rows; i += kLanes) {
        Floats best = load(nearest + i);
        auto index = hn::Load(IntTag(), chosen + i);
        for (int k = 0; k < codes; ++k) {
          const Floats distance = multiply_add(load(products + k * kTile + i), -2.0F, norms[first + k]);
          const Mask closer = distance < best;
          best = select(closer, distance, best);
          index = hn::IfThenElse(hn::RebindMask(IntTag(), closer), hn::Set(IntTag(), static_cast<int32_t>(first + k)),
                                 index);
        }
        store(nearest + i, best);
        hn::Store(index, IntTag(), chosen + i);
      }
    }
    for (int i = 0; i < rows; ++i) call.index.as<int64_t>()[(first_row + i) * books + book] = chosen[i];
  });
}

void nearest_code(const Context& context, const NearestCode& call) {
  for (int64_t book = 0; book < call.z.size(1); ++book) {
    with_packing(call.z.dtype, [&](auto pairs) { search_book<decltype(pairs)::value>(context, call, book); });
  }
}

}  // namespace

void add_vq_kernels(KernelTable& table) { table.add(nearest_code); }

}  // namespace kinema::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
KINEMA_CPU_FAMILY(vq)
#endif
