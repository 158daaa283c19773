// A task takes a band of channels down an image. It widens their rows into a padded window, in which every tap exists.
// All is on the finer of the two grids, so a strided result that is read is spread out, with zeros between its pixels.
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
  Bands(const View& x, const View& filter, int across)
      : height(x.size(1)),
        width(x.size(2)),
        channels(x.size(3)),
        rows(filter.size(0)),
        columns(filter.size(1)),
        taps(rows * columns),
        workers(threads_for(x.numel() * taps)),
        vectors(std::min<int64_t>(kLongest / kLanes, ceil_div(channels, int64_t{kLanes} * workers))),
        count(ceil_div(channels, vectors * kLanes)),
        pitch(round_up(width, int64_t{kAbreast} * across) + columns - 1) {}

  int64_t window_size() const { return rows * vectors * pitch; }

  static constexpr int64_t kLongest = 128;
  const int64_t height, width, channels, rows, columns, taps;
  const int workers;
  const int64_t vectors, count, pitch;
};

/// One band of one image, whose pixels are every `down`th row and `across`th column of the grid.
struct Image {
  Image(const Bands& bands, const View& images, int64_t image, int64_t band, DepthwiseStride stride)
      : channel(band * bands.vectors * kLanes),
        length(std::min(bands.vectors * kLanes, bands.channels - channel)),
        width(images.size(2)),
        channels(bands.channels),
        down(stride[0]),
        across(stride[1]),
        first(image * images.size(1) * width * channels + channel) {}

  bool has_row(int64_t y) const { return y % down == 0; }

  /// The part of `images` that starts at row y of the grid, or at the last row before it.
  Span row(Span images, int64_t y) const { return images + (first + y / down * width * channels); }

  /// to[vector * pitch + x]
  void widen(Floats* to, int64_t pitch, const Span row) const {
    for (int64_t x = 0; x < width; ++x) {
      const Span pixel = row + x * channels;
      Floats* next = to + x * across;
      for_each_vector(length, all_usual(pixel), [&](int64_t i, int count) KINEMA_INLINE {
        *std::exchange(next, next + pitch) = pixel.load(i, count);
      });
    }
  }

  /// Asks for one vector of a few pixels. The hardware cannot foresee short runs that lie far apart.
  HWY_INLINE void fetch(const Span row, int64_t x, int64_t i) const {
    for (int j = 0; j < kAbreast; ++j) __builtin_prefetch((row + ((x + j) * channels + i)).data(), 0, 2);
  }

  const int64_t channel, length, width, channels, down, across, first;
};

/// The rows of an image that the filter covers, in a ring.
class Window {
 public:
  Window(const Bands& bands, Floats* ring, Span x, const Image& band) : image(band), bands_(bands), ring_(ring), x_(x) {
    std::fill_n(ring, bands.window_size(), Floats(0.0F));
    for (int64_t y = -(bands.rows / 2); y < 0; ++y) move_to(y);
  }

  /// Goes down by one row, to `y`.
  void move_to(int64_t y) {
    const int64_t entering = y + bands_.rows / 2;
    Floats* slot = ring_ + top_ * bands_.vectors * bands_.pitch;
    top_ = (top_ + 1) % bands_.rows;
    if (entering >= bands_.height || !image.has_row(entering))
      return (void)std::fill_n(slot, bands_.vectors * bands_.pitch, Floats(0.0F));
    image.widen(slot + bands_.columns / 2, bands_.pitch, image.row(x_, entering));
  }

  /// The row that enters after row `y` is done.
  Span next_row(int64_t y) const { return image.row(x_, std::min(y + bands_.rows / 2 + 1, bands_.height - 1)); }

  /// For pixel x, the tap in a column of the filter's `row` meets element x + column.
  HWY_INLINE const Floats* line(int64_t row, int64_t vector) const {
    const int64_t slot = top_ + row - (top_ + row >= bands_.rows ? bands_.rows : 0);
    return ring_ + (slot * bands_.vectors + vector) * bands_.pitch;
  }

  const Image image;

 private:
  const Bands& bands_;
  Floats* ring_;
  Span x_;
  int64_t top_ = 0;
};

/// `filters` has each vector's taps, and then its bias.
void filter_row(const Depthwise& call, const Bands bands, const Window window, const Image result,
                const Floats* filters, int64_t y) {
  const Span out = result.row(call.y, y), addend = call.addend ? result.row(call.addend, y) : Span(call.addend);
  const Span next_in = window.next_row(y), next_out = result.row(call.y, std::min(y + result.down, bands.height - 1));
  for (int64_t x = 0; x < result.width; x += kAbreast) {
    for_each_vector(result.length, all_usual(next_in, out), [&](int64_t i, int count) KINEMA_INLINE {
      window.image.fetch(next_in, x, i);
      result.fetch(next_out, x, i);
      const Floats *filter = filters + i / kLanes * (bands.taps + 1), bias = filter[bands.taps];
      Floats sums[kAbreast] = {bias, bias, bias, bias};
      for (int64_t row = 0; row < bands.rows; ++row) {
        const Floats* line = window.line(row, i / kLanes) + x * result.across;
        for (int64_t column = 0; column < bands.columns; ++column, ++filter) {
#pragma GCC unroll 4
          for (int j = 0; j < kAbreast; ++j) sums[j] = multiply_add(line[column + j * result.across], *filter, sums[j]);
        }
      }
#pragma GCC unroll 4
      for (int j = 0; j < kAbreast; ++j) {
        if (x + j >= result.width) break;
        const int64_t at = (x + j) * result.channels + i;
        out.store(at, addend ? sums[j] + addend.load(at, count) : sums[j], count);
      }
    });
  }
}

void depthwise(const Context& context, const Depthwise& call) {
  const Bands bands(call.reversed ? call.y : call.x, call.filter, call.stride[1]);
  const int64_t taps = bands.taps;
  const WorkerScratch<Floats> memory(context, bands.workers, bands.window_size() + bands.vectors * (taps + 1));
  parallel_tasks(call.x.size(0) * bands.count, bands.workers, [&](int64_t task, int worker) HWY_ATTR {
    const auto band_of = [&](const View& images, bool is_coarse) {
      return Image(bands, images, task / bands.count, task % bands.count, is_coarse ? call.stride : kUnitStride);
    };
    const Image result = band_of(call.y, !call.reversed);
    Window window(bands, memory[worker], call.x, band_of(call.x, call.reversed));
    Floats* filters = memory[worker] + bands.window_size();
    for_each_vector(result.length, [&](int64_t i, int count) KINEMA_INLINE {
      Floats* filter = filters + i / kLanes * (taps + 1);
      const float* given = call.filter.as<float>() + result.channel + i;
      for (int64_t tap = 0; tap < taps; ++tap)
        filter[call.reversed ? taps - 1 - tap : tap] = load(given + tap * bands.channels, count);
      filter[taps] = call.bias ? load(call.bias.as<float>() + result.channel + i, count) : 0.0F;
    });
    for (int64_t y = 0; y < bands.height; ++y) {
      window.move_to(y);
      if (result.has_row(y)) filter_row(call, bands, window, result, filters, y);
    }
  });
}

/// Adds a row's part to sums[vector][tap]. `dy` is that row, widened.
void correlate_row(const DepthwiseFilterGradient& call, const Bands bands, const Window window, const Image upstream,
                   const Floats* dy, Floats* sums, int64_t y) {
  const Span next_x = window.next_row(y),
             next_dy = upstream.row(call.dy, std::min(y + upstream.down, bands.height - 1));
  for (int64_t vector = 0; vector * kLanes < upstream.length; ++vector, dy += bands.pitch) {
    for (int64_t x = 0; x < bands.width; x += kAbreast) {
      window.image.fetch(next_x, x, vector * kLanes);
      upstream.fetch(next_dy, x, vector * kLanes);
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
  const Bands bands(call.x, call.dfilter, call.stride[1]);
  const int64_t size = bands.vectors * bands.taps, row_size = bands.vectors * bands.pitch;
  const WorkerScratch<Floats> memory(context, bands.workers, bands.window_size() + row_size + size);
  std::fill_n(call.dfilter.as<float>(), call.dfilter.numel(), 0.0F);
  parallel_tasks(bands.count, bands.workers, [&](int64_t band, int worker) HWY_ATTR {
    Floats *dy = memory[worker] + bands.window_size(), *sums = dy + row_size;
    for (int64_t image = 0; image < call.x.size(0); ++image) {
      Window window(bands, memory[worker], call.x, {bands, call.x, image, band, kUnitStride});
      const Image upstream(bands, call.dy, image, band, call.stride);
      std::fill_n(dy, row_size + size, Floats(0.0F));
      for (int64_t y = 0; y < bands.height; ++y) {
        window.move_to(y);
        if (!upstream.has_row(y)) continue;
        upstream.widen(dy, bands.pitch, upstream.row(call.dy, y));
        correlate_row(call, bands, window, upstream, dy, sums, y);
      }
      for_each_vector(upstream.length, [&](int64_t i, int count) KINEMA_INLINE {
        for (int64_t tap = 0; tap < bands.taps; ++tap) {
          float* total = call.dfilter.as<float>() + tap * bands.channels + upstream.channel + i;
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
