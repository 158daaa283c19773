// A cell's inputs are widened into the L1 cache, and each vector of its output gathers from there.
#include "kernels/common/worker_scratch.h"
#include "kernels/resample/shuffle.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/resample/cpu_shuffle.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {
namespace {

/// A cell's elements in memory are one run or, in a fine view, two: a pair of pixels from each of two lines.
struct Cells {
  Span data;
  bool fine;
  int64_t slots, run, width;

  Cells(const Regroup& call, const View& view)
      : data(view),
        fine(call.is_fine(view)),
        slots(call.slots(view)),
        run(fine ? slots / 2 : slots),
        width(call.width) {}

  /// Between a slot and its place in the runs, end to end.
  int32_t place_of(int64_t slot) const { return static_cast<int32_t>(fine ? slot % 4 * (slots / 4) + slot / 4 : slot); }
  int64_t slot_at(int64_t place) const { return fine ? place % (slots / 4) * 4 + place / (slots / 4) : place; }

  /// Calls `body(place, offset, count)` for each vector of a cell.
  template <class Body>
  HWY_INLINE void for_each_vector_of(int64_t cell, const Body& body) const {
    const int64_t first = fine ? (cell + cell / width * width) * run : cell * run;
    for (int64_t start = 0, offset = first; start < slots; start += run, offset += width * run)
      for_each_vector(run, [&](int64_t i, int count) KINEMA_INLINE { body(start + i, offset + i, count); });
  }

  HWY_INLINE void widen(int64_t cell, float* to) const {
    for_each_vector_of(cell, [&](int64_t place, int64_t offset, int count)
                                 KINEMA_INLINE { store(to + place, data.load(offset, count), count); });
  }
};

void regroup(const Context& context, const Regroup& call) {
  const Cells out(call, call.out), base(call, call.base), source(call, call.source);
  const int64_t terms = source.slots == 0 ? 0 : std::max<int64_t>(source.slots / out.slots, 1);
  const int64_t pitch = out.slots + kLanes;
  auto* places = context.scratch<int32_t>((1 + terms) * pitch);  // in the base, then of each term in the source
  std::fill_n(places, (1 + terms) * pitch, 0);
  for (int64_t place = 0; place < out.slots; ++place) {
    const int64_t slot = out.slot_at(place);
    places[place] = base.place_of(slot);
    for (int64_t t = 0; t < terms; ++t)
      places[(1 + t) * pitch + place] = source.place_of(slot * source.slots / out.slots + t);
  }

  const int64_t cells = call.out.size(0) * call.height * call.width, staged = base.slots + source.slots;
  const int workers = threads_for(cells * (out.slots + staged));
  const WorkerScratch<float> buffers(context, workers, staged);
  parallel_tasks(cells / call.width, workers, [&](int64_t line, int worker) HWY_ATTR {
    float *base_values = buffers[worker], *source_values = base_values + base.slots;
    const auto gather = [](const float* values, const int32_t* at) KINEMA_INLINE {
      return Floats(hn::GatherIndex(FloatTag(), values, hn::LoadU(IntTag(), at)));
    };
    for (int64_t cell = line * call.width; cell < (line + 1) * call.width; ++cell) {
      base.widen(cell, base_values);
      source.widen(cell, source_values);
      out.for_each_vector_of(cell, [&](int64_t place, int64_t offset, int count) KINEMA_INLINE {
        Floats sum = 0.0F;
        for (int64_t t = 1; t <= terms; ++t) sum += gather(source_values, places + t * pitch + place);
        out.data.store(offset, multiply_add(sum, call.scale, base.data ? gather(base_values, places + place) : 0.0F),
                       count);
      });
    }
  });
}

}  // namespace

void add_shuffle_kernels(KernelTable& table) { table.add(regroup); }

}  // namespace kinema::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
KINEMA_CPU_FAMILY(shuffle)
#endif
