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

/// For a thread whose own image is `times` as coarse as the one that it reads, or `over` times as fine.
struct StridedImages {
  struct Axis {
    Divisor<int64_t> size;
    int64_t source_size;
    int times;
    Divisor<int64_t> over;

    /// In the source, or -1.
    KINEMA_DEVICE int64_t met(int64_t own, int distance) const {
      const int64_t fine = own * times + distance;
      if (fine < 0) return -1;
      const auto [at, rest] = over.divide(fine);
      return rest == 0 && at < source_size ? at : -1;
    }
  };

  Axis down, across;
  int64_t channels;
  int rows, columns;

  StridedImages(const View& own, const View& source, const View& filter, DepthwiseStride times, DepthwiseStride over)
      : down{own.size(1), source.size(1), times[0], over[0]},
        across{own.size(2), source.size(2), times[1], over[1]},
        channels(own.size(3)),
        rows(static_cast<int>(filter.size(0))),
        columns(static_cast<int>(filter.size(1))) {}

  struct Position {
    int64_t pixel, image, y, x;
  };

  KINEMA_DEVICE Position position(int64_t pixel) const {
    int64_t rest = pixel;
    const int64_t x = across.size.peel(rest), y = down.size.peel(rest);
    return {pixel, rest, y, x};
  }

  KINEMA_DEVICE Fetched neighbour(Span in, Position own, int64_t offset, int i, int j, int count) const {
    const int64_t y = down.met(own.y, i - rows / 2), x = across.met(own.x, j - columns / 2);
    const int64_t pixel = (own.image * down.source_size + y) * across.source_size + x;
    return in.fetch(offset + (pixel - own.pixel) * channels, y >= 0 && x >= 0 ? count : 0);
  }
};

struct Operands {
  Span y, x, filter, bias, addend;
  bool reversed;
};

template <class AnyImages>
__global__ void __launch_bounds__(kBlock)
    depthwise_kernel(Operands views, AnyImages images, Divisor<int64_t> packs, int64_t items) {
  int64_t pixel = thread_index();
  if (pixel >= items) return;
  const int64_t channel = packs.peel(pixel) * kPack, offset = pixel * images.channels + channel;
  const int count = pack_count(images.channels - channel), last_tap = images.rows * images.columns - 1;
  const auto own = images.position(pixel);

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
  const int64_t packs = ceil_div(call.y.size(3), kPack), items = call.y.numel() / call.y.size(3) * packs;
  const auto run = [&]<class AnyImages>(const AnyImages& images) {
    launch(context, depthwise_kernel<AnyImages>, grid_for(items),
           {call.y, call.x, call.filter, call.bias, call.addend, call.reversed}, images, packs, items);
  };
  if (call.stride == kUnitStride) return run(Images(call.x, call.filter));
  run(StridedImages(call.y, call.x, call.filter, call.reversed ? kUnitStride : call.stride,
                    call.reversed ? call.stride : kUnitStride));
}

/// Each tap is a group of `columns`, whose rows are the pixels.
template <class AnyImages>
__global__ void __launch_bounds__(kBlock) depthwise_filter_kernel(float* parts, Span x, Span dy, AnyImages images,
                                                                  Columns columns, Divisor<int64_t> channels) {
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
  const Columns columns(taps, call.dy.numel() / channels, channels);
  auto* parts = context.scratch<float>(taps * columns.pieces() * channels);
  const auto run = [&]<class AnyImages>(const AnyImages& images) {
    launch(context, depthwise_filter_kernel<AnyImages>, columns.grid(), parts, call.x, call.dy, images, columns,
           channels);
  };
  call.stride == kUnitStride ? run(Images(call.x, call.dfilter))
                             : run(StridedImages(call.dy, call.x, call.dfilter, call.stride, kUnitStride));
  sum_parts(context, call.dfilter, parts, taps, columns.pieces(), false);
}

}  // namespace

void add_depthwise(KernelTable& table) {
  table.add(depthwise);
  table.add(depthwise_filter_gradient);
}

}  // namespace kinema::kernels::cuda
