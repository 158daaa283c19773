// A thread takes one pack of channels. A pixel comes from memory once; its neighbours find it in the caches.
#include "kernels/common/columns.cuh"
#include "kernels/conv/depthwise.h"
#include "kernels/jit/cuda_calls.h"

namespace kinema::kernels::cuda {
namespace {

struct Images {
  Divisor<int64_t> height, width;
  int64_t channels;
  int rows, columns;  ///< of the filter

  Images(const View& x, const View& filter)
      : height(x.size(1)),
        width(x.size(2)),
        channels(x.size(3)),
        rows(static_cast<int>(filter.size(0))),
        columns(static_cast<int>(filter.size(1))) {}

  struct Position {
    int64_t y, x;
  };

  KINEMA_DEVICE Position position(int64_t pixel) const {
    const int64_t x = width.peel(pixel);
    return {height.peel(pixel), x};
  }

  /// What tap (i, j) meets, from the pixel at `own` whose pack is at `offset`.
  KINEMA_DEVICE Fetched neighbour(Span in, Position own, int64_t offset, int i, int j, int count) const {
    const int down = i - rows / 2, right = j - columns / 2;
    const bool inside =
        own.y + down >= 0 && own.y + down < height.value() && own.x + right >= 0 && own.x + right < width.value();
    return in.fetch(offset + (down * width.value() + right) * channels, inside ? count : 0);
  }
};

struct Operands {
  Span y, x, filter, bias, addend;
  bool reversed;
};

__global__ void __launch_bounds__(kBlock)
    depthwise_kernel(Operands views, Images images, Divisor<int64_t> packs, int64_t items) {
  int64_t pixel = thread_index();
  if (pixel >= items) return;
  const int64_t channel = packs.peel(pixel) * kPack, offset = pixel * images.channels + channel;
  const int count = pack_count(images.channels - channel), last_tap = images.rows * images.columns - 1;
  const Images::Position own = images.position(pixel);

  Pack sum = views.bias.load(channel, count) + views.addend.load(offset, count);
#pragma unroll 1
  for (int i = 0, tap = 0; i < images.rows; ++i) {
#pragma unroll 1
    for (int j = 0; j < images.columns; ++j, ++tap) {
      const Fetched in = images.neighbour(views.x, own, offset, i, j, count);
      const Pack weight = views.filter.load((views.reversed ? last_tap - tap : tap) * images.channels + channel, count);
      sum = multiply_add(in.values(), weight, sum);
    }
  }
  views.y.store(offset, sum, count);
}

void depthwise(const Context& context, const Depthwise& call) {
  if (jit::run(context, call)) return;
  const int64_t packs = ceil_div(call.x.size(3), kPack), items = call.x.numel() / call.x.size(3) * packs;
  launch(context, depthwise_kernel, grid_for(items),
         {call.y, call.x, call.filter, call.bias, call.addend, call.reversed}, {call.x, call.filter}, packs, items);
}

/// Each tap is a group of `columns`, whose rows are the pixels.
__global__ void __launch_bounds__(kBlock)
    depthwise_filter_kernel(float* parts, Span x, Span dy, Images images, Columns columns, Divisor<int64_t> channels) {
  const Columns::Strip strip = columns.strip_groups_abreast();
  const auto tap = static_cast<int>(strip.group);
  const int i = tap / images.columns, j = tap % images.columns;
  const int64_t origin = strip.group * columns.rows() * columns.width();
  struct Pair {
    Fetched x, dy;
  };
  Pack sum = 0;
  strip.for_each_row<2>(
      [&](int64_t offset, int count) {
        offset -= origin;
        return Pair{images.neighbour(x, images.position(channels.divide(offset).quotient), offset, i, j, count),
                    dy.fetch(offset, count)};
      },
      [&](int64_t, const Pair& pair) { sum = multiply_add(pair.x.values(), pair.dy.values(), sum); });
  sum = columns.total(sum);
  if (strip.leads) Span(parts).store(columns.slot(strip), sum, strip.count);
}

void depthwise_filter_gradient(const Context& context, const DepthwiseFilterGradient& call) {
  if (jit::run(context, call)) return;
  const int64_t channels = call.x.size(3), taps = call.dfilter.numel() / channels;
  const Columns columns(taps, call.x.numel() / channels, channels);
  auto* parts = context.scratch<float>(taps * columns.pieces() * channels);
  launch(context, depthwise_filter_kernel, columns.grid(), parts, call.x, call.dy, {call.x, call.dfilter}, columns,
         channels);
  sum_parts(context, call.dfilter, parts, taps, columns.pieces(), false);
}

}  // namespace

void add_depthwise(KernelTable& table) {
  table.add(depthwise);
  table.add(depthwise_filter_gradient);
}

}  // namespace kinema::kernels::cuda
