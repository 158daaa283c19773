// A task takes a band of channels down an image. It widens their rows into a padded window, in which every tap exists.
#include <utility>

#include "kernels/common/worker_scratch.h"
#include "kernels/conv/depthwise.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/cpu_depthwise.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int kAbreast = 4;  ///< pixels, whose sums do not wait for each other

/// How a call's channels are shared out. A band is long enough for memory to stream, and its rows fit the cache.
struct Bands {
  Bands(const View& x, const View& filter)
      : height(x.size(1)),
        width(x.size(2)),
        channels(x.size(3)),
        rows(filter.size(0)),
        columns(filter.size(1)),
        taps(rows * columns),
        workers(threads_for(x.numel() * taps)),
        vectors(std::min<int64_t>(kLongest / kLanes, ceil_div(channels, int64_t{kLanes} * workers))),
        count(ceil_div(channels, vectors * kLanes)),
        pitch(round_up(width, kAbreast) + columns - 1) {}

  int64_t window_size() const { return rows * vectors * pitch; }

  static constexpr int64_t kLongest = 128;
  const int64_t height, width, channels, rows, columns, taps;
  const int workers;
  const int64_t vectors, count, pitch;
};

/// One band of one image, and the rows of it that the filter covers, in a ring.
class Window {
 public:
  Window(const Bands& bands, Floats* ring, Span x, int64_t image, int64_t band)
      : channel(band * bands.vectors * kLanes),
        length(std::min(bands.vectors * kLanes, bands.channels - channel)),
        bands_(bands),
        ring_(ring),
        x_(x),
        first_(image * bands.height * bands.width * bands.channels + channel) {
    std::fill_n(ring, bands.window_size(), Floats(0.0F));
    for (int64_t y = -(bands.rows / 2); y < 0; ++y) move_to(y);
  }

  /// Where the band lies at a pixel.
  HWY_INLINE int64_t at(int64_t y, int64_t x) const { return first_ + (y * bands_.width + x) * bands_.channels; }

  /// Goes down by one row, to `y`.
  void move_to(int64_t y) {
    const int64_t entering = y + bands_.rows / 2;
    Floats* slot = ring_ + top_ * bands_.vectors * bands_.pitch;
    top_ = (top_ + 1) % bands_.rows;
    if (entering >= bands_.height) return (void)std::fill_n(slot, bands_.vectors * bands_.pitch, Floats(0.0F));
    widen_row(slot + bands_.columns / 2, x_, entering);
  }

  /// to[vector * pitch + x]
  void widen_row(Floats* to, const Span image, int64_t y) const {
    const int64_t pitch = bands_.pitch;
    for (int64_t x = 0; x < bands_.width; ++x) {
      const Span pixel = image + at(y, x);
      Floats* next = to + x;
      for_each_vector(length, all_usual(pixel), [&](int64_t i, int count) KINEMA_INLINE {
        *std::exchange(next, next + pitch) = pixel.load(i, count);
      });
    }
  }

  /// For pixel x, the tap in a column of the filter's `row` meets element x + column.
  HWY_INLINE const Floats* line(int64_t row, int64_t vector) const {
    const int64_t slot = top_ + row - (top_ + row >= bands_.rows ? bands_.rows : 0);
    return ring_ + (slot * bands_.vectors + vector) * bands_.pitch;
  }

  /// Asks for one vector of a few pixels. The hardware cannot foresee short runs that lie far apart.
  HWY_INLINE void fetch(const Span image, int64_t y, int64_t x, int64_t i) const {
    if (y >= bands_.height) return;
    for (int j = 0; j < kAbreast; ++j) __builtin_prefetch((image + (at(y, x + j) + i)).data(), 0, 2);
  }

  const int64_t channel, length;

 private:
  const Bands& bands_;
  Floats* ring_;
  Span x_;
  int64_t first_, top_ = 0;
};

/// `filters` has each vector's taps, and then its bias.
void filter_row(const Depthwise& call, const Bands bands, const Window window, const Floats* filters, int64_t y) {
  const Span in = call.x, out = call.y, addend = call.addend;
  for (int64_t x = 0; x < bands.width; x += kAbreast) {
    for_each_vector(window.length, all_usual(in, out), [&](int64_t i, int count) KINEMA_INLINE {
      window.fetch(in, y + bands.rows / 2 + 1, x, i);
      window.fetch(out, y + 1, x, i);
      const Floats *filter = filters + i / kLanes * (bands.taps + 1), bias = filter[bands.taps];
      Floats sums[kAbreast] = {bias, bias, bias, bias};
      for (int64_t row = 0; row < bands.rows; ++row) {
        const Floats* line = window.line(row, i / kLanes) + x;
        for (int64_t column = 0; column < bands.columns; ++column, ++filter) {
#pragma GCC unroll 4
          for (int j = 0; j < kAbreast; ++j) sums[j] = multiply_add(line[column + j], *filter, sums[j]);
        }
      }
#pragma GCC unroll 4
      for (int j = 0; j < kAbreast; ++j) {
        if (x + j >= bands.width) break;
        const int64_t at = window.at(y, x + j) + i;
        out.store(at, addend ? sums[j] + addend.load(at, count) : sums[j], count);
      }
    });
  }
}

void depthwise(const Context& context, const Depthwise& call) {
  const Bands bands(call.x, call.filter);
  const int64_t taps = bands.taps;
  const WorkerScratch<Floats> memory(context, bands.workers, bands.window_size() + bands.vectors * (taps + 1));
  parallel_tasks(call.x.size(0) * bands.count, bands.workers, [&](int64_t task, int worker) HWY_ATTR {
    Window window(bands, memory[worker], call.x, task / bands.count, task % bands.count);
    Floats* filters = memory[worker] + bands.window_size();
    for_each_vector(window.length, [&](int64_t i, int count) KINEMA_INLINE {
      Floats* filter = filters + i / kLanes * (taps + 1);
      const float* given = call.filter.as<float>() + window.channel + i;
      for (int64_t tap = 0; tap < taps; ++tap)
        filter[call.reversed ? taps - 1 - tap : tap] = load(given + tap * bands.channels, count);
      filter[taps] = call.bias ? load(call.bias.as<float>() + window.channel + i, count) : 0.0F;
    });
    for (int64_t y = 0; y < bands.height; ++y) {
      window.move_to(y);
      filter_row(call, bands, window, filters, y);
    }
  });
}

/// Adds a row's part to sums[vector][tap]. `dy` is that row, widened.
void correlate_row(const DepthwiseFilterGradient& call, const Bands bands, const Window window, const Floats* dy,
                   Floats* sums, int64_t y) {
  for (int64_t vector = 0; vector * kLanes < window.length; ++vector, dy += bands.pitch) {
    for (int64_t x = 0; x < bands.width; x += kAbreast) {
      window.fetch(call.x, y + bands.rows / 2 + 1, x, vector * kLanes);
      window.fetch(call.dy, y + 1, x, vector * kLanes);
    }
    for (int64_t row = 0; row < bands.rows; ++row) {
      const Floats* line = window.line(row, vector);
      for (int64_t column = 0; column < bands.columns; ++column) {
        Floats parts[kAbreast] = {0.0F, 0.0F, 0.0F, 0.0F};
        int64_t x = 0;
        for (; x + kAbreast <= bands.width; x += kAbreast) {
#pragma GCC unroll 4
          for (int j = 0; j < kAbreast; ++j) parts[j] = multiply_add(line[column + x + j], dy[x + j], parts[j]);
        }
        for (; x < bands.width; ++x) parts[0] = multiply_add(line[column + x], dy[x], parts[0]);
        *sums++ += (parts[0] + parts[1]) + (parts[2] + parts[3]);
      }
    }
  }
}

void depthwise_filter_gradient(const Context& context, const DepthwiseFilterGradient& call) {
  const Bands bands(call.x, call.dfilter);
  const int64_t size = bands.vectors * bands.taps, row_size = bands.vectors * bands.pitch;
  const WorkerScratch<Floats> memory(context, bands.workers, bands.window_size() + row_size + size);
  std::fill_n(call.dfilter.as<float>(), call.dfilter.numel(), 0.0F);
  parallel_tasks(bands.count, bands.workers, [&](int64_t band, int worker) HWY_ATTR {
    Floats *dy = memory[worker] + bands.window_size(), *sums = dy + row_size;
    for (int64_t image = 0; image < call.x.size(0); ++image) {
      Window window(bands, memory[worker], call.x, image, band);
      std::fill_n(sums, size, Floats(0.0F));
      for (int64_t y = 0; y < bands.height; ++y) {
        window.move_to(y);
        window.widen_row(dy, call.dy, y);
        correlate_row(call, bands, window, dy, sums, y);
      }
      for_each_vector(window.length, [&](int64_t i, int count) KINEMA_INLINE {
        for (int64_t tap = 0; tap < bands.taps; ++tap) {
          float* total = call.dfilter.as<float>() + tap * bands.channels + window.channel + i;
          store(total, sums[i / kLanes * bands.taps + tap] + load(total, count), count);
        }
      });
    }
  });
}

}  // namespace

void add_depthwise_kernels(KernelTable& table) {
  table.add(depthwise);
  table.add(depthwise_filter_gradient);
}

}  // namespace kinema::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
KINEMA_CPU_FAMILY(depthwise)
#endif
