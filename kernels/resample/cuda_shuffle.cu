// Number the slots of all cells in one sequence. A block makes a stretch of the output's, from the matching stretch of
// the source's. Both pass through shared memory, where the two layouts meet, so that global memory moves as packs.
#include "kernels/common/pack.cuh"
#include "kernels/jit/cuda_calls.h"
#include "kernels/resample/shuffle.h"

namespace kinema::kernels::cuda {
namespace {

constexpr int kStretch = kBlock * kPack;
/// The slots of a pack in each of a cell's four pixels. Stretches start at multiples of it.
constexpr int kBundle = 4 * kPack;

/// The permutation spares the banks, whether a thread's slots are neighbours or four apart.
struct Stretch {
  float data[kStretch];

  KINEMA_DEVICE float& operator[](int slot) { return data[slot ^ (slot / kBundle & 4) ^ (slot / kBundle & 3) * 9]; }
};

class Cells {
 public:
  Cells(const Regroup& call, const View& view)
      : data_(view),
        fine_(call.is_fine(view)),
        channels_(view ? view.size(3) : kPack),
        run_(channels_ % kPack == 0 ? kPack : 1),
        count_(view ? view.numel() : 0),
        slots_(view ? call.slots(view) : 1),
        width_(call.width) {}

  /// Reads the stretch from slot `first`, or at least as far as `end`. The whole block calls it.
  KINEMA_DEVICE void load(Stretch& to, int64_t first, int64_t end) const {
    for_each_run(first, end, [&](int64_t offset, int slot, int step) {
      const Pack x = data_.load(offset, run_);
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        if (i < run_) to[slot + i * step] = x[i];
      }
    });
  }

  KINEMA_DEVICE void store(Stretch& from, int64_t first) const {
    for_each_run(first, count_, [&](int64_t offset, int slot, int step) {
      data_.store(offset, make_pack([&](int i) { return i < run_ ? from[slot + i * step] : 0; }), run_);
    });
  }

  __host__ __device__ int64_t count() const { return count_; }

 private:
  /// Calls `body(offset, slot, step)` for this thread's runs of channels, whose slots in the stretch are `step` apart.
  template <class Body>
  KINEMA_DEVICE void for_each_run(int64_t first, int64_t end, Body body) const {
#pragma unroll 1
    for (int i = threadIdx.x; i * run_ < kStretch; i += kBlock) {
      const int slot = fine_ ? i / 4 * 4 * run_ + i % 4 : i * run_;
      if (first + slot < min(end, count_)) body(offset_of(first + slot), slot, fine_ ? 4 : 1);
    }
  }

  KINEMA_DEVICE int64_t offset_of(int64_t index) const {
    if (!fine_) return index;
    const int64_t slot = slots_.peel(index), column = width_.peel(index), line = 2 * index + (slot >> 1 & 1);
    return (2 * (line * width_.value() + column) + (slot & 1)) * channels_ + slot / 4;
  }

  Span data_;
  bool fine_;
  int64_t channels_;
  int run_;
  int64_t count_;
  Divisor<int64_t> slots_, width_;
};

struct Plan {
  Cells out, base, source;
  Divisor<int64_t> repeats;
  int64_t terms;
  float scale;

  /// Where the terms of one of the output's slots start in the source.
  KINEMA_DEVICE int64_t first_term(int64_t slot) const { return repeats.divide(slot).quotient * terms; }
};

__global__ void __launch_bounds__(kBlock) regroup_kernel(const __grid_constant__ Plan plan) {
  __shared__ Stretch made, given;
  const int64_t first = int64_t{blockIdx.x} * kStretch;
  const auto own = [](int i) { return i * kBlock + threadIdx.x; };
  plan.base.load(made, first, first + kStretch);

  Pack sum = 0;
  const int64_t end = min(plan.first_term(first + kStretch - 1) + plan.terms, plan.source.count());
#pragma unroll 1
  for (int64_t top = plan.first_term(first) & -kBundle; top < end; top += kStretch) {
    plan.source.load(given, top, end);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      const int64_t from = plan.first_term(first + own(i)) - top;
      const int64_t to = min(from + plan.terms, min(end - top, int64_t{kStretch}));
#pragma unroll 1
      for (int64_t term = max(from, int64_t{0}); term < to; ++term) sum[i] += given[static_cast<int>(term)];
    }
    __syncthreads();
  }
  if (plan.source.count() == 0) __syncthreads();  // the base must be in place

#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    made[own(i)] = fmaf(sum[i], plan.scale, first + own(i) < plan.base.count() ? made[own(i)] : 0);
  }
  __syncthreads();
  plan.out.store(made, first);
}

void regroup(const Context& context, const Regroup& call) {
  if (jit::run(context, call)) return;
  const int64_t slots = call.slots(call.out), given = call.slots(call.source);
  const Plan plan{{call, call.out},       {call, call.base},
                  {call, call.source},    given == 0 ? 1 : ceil_div(slots, given),
                  ceil_div(given, slots), call.scale};
  launch(context, regroup_kernel, {ceil_div(call.out.numel(), kStretch)}, plan);
}

}  // namespace

void add_shuffle(KernelTable& table) { table.add(regroup); }

}  // namespace kinema::kernels::cuda
