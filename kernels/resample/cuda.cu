// Pooling. A thread takes one pack of channels at one position of the tensor that it writes.
#include "kernels/common/pack.cuh"
#include "kernels/common/warp.cuh"
#include "kernels/jit/cuda_calls.h"
#include "kernels/resample/resample.h"

namespace kinema::kernels::cuda {
namespace {

/// The windows between the tensor that a kernel writes, `own`, and the one that it reads, `other`.
class Windows {
 public:
  struct Place {
    int64_t sample, channel, offset;
    int position[3];
    int count;  ///< of channels; 0 past the end
  };

  Windows(const View& own, const View& other, const std::array<int, 3>& window, const ConvGeometry& geometry)
      : channels_(own.size(4)), packs_(ceil_div(channels_, kPack)), items_(own.numel() / channels_ * packs_.value()) {
    for (int i = 0; i < 3; ++i) {
      axes_[i] = {own.size(i + 1), geometry.stride[i], static_cast<int>(other.size(i + 1)), window[i],
                  geometry.padding[i]};
    }
  }

  Grid grid() const { return grid_for(items_); }

  KINEMA_DEVICE Place place() const {
    int64_t index = thread_index();
    const int64_t channel = packs_.peel(index) * kPack;
    Place place{
        0, channel, index * channels_ + channel, {}, thread_index() < items_ ? pack_count(channels_ - channel) : 0};
#pragma unroll
    for (int i = 2; i >= 0; --i) place.position[i] = static_cast<int>(axes_[i].own_size.peel(index));
    place.sample = index;
    return place;
  }

  /// Calls `body(tap, offset)` for each tap that pairs `place` with a position of `other`, in order.
  template <bool kOwnIsOutput, class Body>
  KINEMA_DEVICE void for_each_meeting(const Place& place, Body body) const {
    const auto along = [&](int i, int outer_tap, int64_t outer, auto then) {
      const Axis& axis = axes_[i];
#pragma unroll 1
      for (int k = 0; k < axis.window; ++k) {
        const int met = kOwnIsOutput ? axis.input_of(place.position[i], k) : axis.output_of(place.position[i], k);
        if (met >= 0 && met < axis.other_size) then(outer_tap * axis.window + k, outer * axis.other_size + met);
      }
    };
    along(0, 0, place.sample, [&](int in_depth, int64_t plane) {
      along(1, in_depth, plane, [&](int in_height, int64_t line) {
        along(2, in_height, line, [&](int tap, int64_t position) { body(tap, position * channels_ + place.channel); });
      });
    });
  }

 private:
  struct Axis {
    Divisor<int64_t> own_size;
    Divisor<int> stride;
    int other_size, window, padding;

    KINEMA_DEVICE int input_of(int output, int k) const { return output * stride.value() + k - padding; }
    /// Negative if there is none.
    KINEMA_DEVICE int output_of(int input, int k) const {
      int start = input + padding - k;
      return start >= 0 && stride.peel(start) == 0 ? start : -1;
    }
  };

  int64_t channels_;
  Divisor<int64_t> packs_;
  int64_t items_;
  Axis axes_[3];
};

/// A tap for each element. A pack's taps are the bytes of one word.
struct Winners {
  uint8_t* data;

  KINEMA_DEVICE Pack load(int64_t offset, int count) const {
    uint64_t word = 0;
    if (is_word(offset, count)) {
      word = *reinterpret_cast<const uint64_t*>(data + offset);
    } else {
#pragma unroll 1
      for (int i = 0; i < count; ++i) word |= uint64_t{data[offset + i]} << 8 * i;
    }
    return make_pack([&](int i) { return static_cast<uint8_t>(word >> 8 * i); });
  }

  KINEMA_DEVICE void store(int64_t offset, const Pack& taps, int count) const {
    uint64_t word = 0;
#pragma unroll
    for (int i = 0; i < kPack; ++i) word |= uint64_t{static_cast<uint8_t>(taps[i])} << 8 * i;
    if (is_word(offset, count)) return void(*reinterpret_cast<uint64_t*>(data + offset) = word);
#pragma unroll 1
    for (int i = 0; i < count; ++i) data[offset + i] = static_cast<uint8_t>(word >> 8 * i);
  }

  KINEMA_DEVICE bool is_word(int64_t offset, int count) const {
    return count == kPack && reinterpret_cast<uintptr_t>(data + offset) % kPack == 0;
  }
};

__global__ void __launch_bounds__(kBlock) max_pool_kernel(Span y, Winners winners, Span x, Windows windows) {
  const Windows::Place place = windows.place();
  if (place.count == 0) return;
  Pack best = -kInfinity, winner = -1;
  windows.for_each_meeting<true>(place, [&](int tap, int64_t offset) {
    const Pack value = x.load(offset, place.count);
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      if (winner[i] < 0 || (best[i] == best[i] && !(value[i] <= best[i]))) best[i] = value[i], winner[i] = tap;
    }
  });
  y.store(place.offset, best, place.count);
  if (winners.data != nullptr) winners.store(place.offset, winner, place.count);
}

__global__ void __launch_bounds__(kBlock, 4)
    max_pool_backward_kernel(Span dx, Span dy, Winners winners, Windows windows) {
  const Windows::Place place = windows.place();
  if (place.count == 0) return;
  Pack sum = 0;
  windows.for_each_meeting<false>(place, [&](int tap, int64_t offset) {
    const Pack upstream = dy.load(offset, place.count), winner = winners.load(offset, place.count);
    sum += make_pack([&](int i) { return winner[i] == tap ? upstream[i] : 0; });
  });
  dx.store(place.offset, sum, place.count);
}

void max_pool_forward(const Context& context, const MaxPoolForward& call) {
  if (jit::run(context, call)) return;
  const Windows windows(call.y, call.x, call.window, call.geometry);
  launch(context, max_pool_kernel, windows.grid(), call.y, {call.winner.as<uint8_t>()}, call.x, windows);
}

void max_pool_backward(const Context& context, const MaxPoolBackward& call) {
  if (jit::run(context, call)) return;
  const Windows windows(call.dx, call.dy, call.window, call.geometry);
  launch(context, max_pool_backward_kernel, windows.grid(), call.dx, call.dy, {call.winner.as<uint8_t>()}, windows);
}

}  // namespace

void add_resample(KernelTable& table) {
  table.add(max_pool_forward);
  table.add(max_pool_backward);
}

}  // namespace kinema::kernels::cuda
