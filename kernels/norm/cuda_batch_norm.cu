// Batch norm. A thread walks down one pack of channels, with their constants in its registers.
#include "kernels/jit/cuda_calls.h"
#include "kernels/norm/cuda.cuh"

namespace kinema::kernels::cuda {
namespace {

using Strip = Columns::Strip;

__global__ void __launch_bounds__(kBlock) write_totals_kernel(Span first, Span second, PieceSums pieces) {
  const Strip strip = pieces.columns.strip();
  const PackPair sums = pieces.total(strip);
  if (!strip.leads) return;
  first.store(pieces.columns.slot(strip), sums.first, strip.count);
  second.store(pieces.columns.slot(strip), sums.second, strip.count);
}

KINEMA_DEVICE Pack pivot_of(Span x, const Columns& columns, const Strip& strip) {
  Fetched samples[kPivotRows];
#pragma unroll
  for (int i = 0; i < kPivotRows; ++i) {
    const int64_t row = strip.group * columns.rows() + pivot_row(i, columns.rows());
    samples[i] = x.fetch(row * columns.width() + strip.column, strip.count);
  }
  return pivot_from([&](int i) { return samples[i].values(); });
}

__global__ void __launch_bounds__(kBlock) sum_moments_kernel(PieceSums pieces, Span x, Columns columns) {
  const Strip strip = columns.strip();
  const Pack pivot = pivot_of(x, columns, strip);
  PackPair sums;
  strip.for_each_row<4>([&](int64_t offset, int count) { return x.fetch(offset, count); },
                        [&](int64_t, const Fetched& row) {
                          const Pack distance = row.values() - pivot;
                          sums = {sums.first + distance, multiply_add(distance, distance, sums.second)};
                        });
  sums = {columns.total(sums.first), columns.total(sums.second)};
  if (strip.leads) pieces.store(columns.slot(strip), sums, strip.count);
}

__global__ void __launch_bounds__(kBlock)
    finish_moments_kernel(float* mean, float* variance, PieceSums pieces, Span x, Columns columns) {
  const Strip strip = pieces.columns.strip();
  const PackPair sums = pieces.total(strip);
  if (!strip.leads) return;
  const float share = 1 / static_cast<float>(columns.rows());
  const Pack shift = sums.first * share;
  Span(mean).store(pieces.columns.slot(strip), pivot_of(x, columns, strip) + shift, strip.count);
  Span(variance).store(pieces.columns.slot(strip), relu(sums.second * share - shift * shift), strip.count);
}

Columns columns_of(const View& x) { return {1, x.size(0), x.size(1)}; }

void channel_moments(const Context& context, const ChannelMoments& call) {
  if (jit::run(context, call)) return;
  const Columns columns(call.x.size(0), call.x.size(1), call.x.size(2));
  const PieceSums pieces(context, call.x.size(0), columns.pieces(), columns.width());
  launch(context, sum_moments_kernel, columns.grid(), pieces, call.x, columns);
  launch(context, finish_moments_kernel, pieces.columns.grid(), call.mean.as<float>(), call.variance.as<float>(),
         pieces, call.x, columns);
}

KINEMA_DEVICE Channels channels_of(const Transform& transform, const Strip& strip) {
  return transform.of([&](Span span) { return span.load(strip.column, strip.count); });
}

struct ForwardRow {
  Fetched x, skip;
};

__global__ void __launch_bounds__(kBlock)
    batch_norm_kernel(Span y, Span x, Span skip, Transform transform, Columns columns) {
  const Strip strip = columns.strip();
  const Channels channels = channels_of(transform, strip);
  strip.for_each_row<4>(
      [&](int64_t offset, int count) {
        return ForwardRow{x.fetch(offset, count), skip.fetch(offset, count)};
      },
      [&](int64_t offset, const ForwardRow& row) {
        const Pack value = channels.affine(row.x.values() - channels.mean);
        y.store(offset, (channels.rectify ? relu(value) : value) + row.skip.values(), strip.count);
      });
}

void batch_norm_forward(const Context& context, const BatchNormForward& call) {
  if (jit::run(context, call)) return;
  const Columns columns = columns_of(call.x);
  launch(context, batch_norm_kernel, columns.grid(), call.y, call.x, call.skip, transform_of(call.transform), columns);
}

struct BackwardRow {
  Fetched dy, x, addend;
};

__global__ void __launch_bounds__(kBlock)
    batch_norm_sums_kernel(PieceSums pieces, Span dy, Span x, Transform transform, Columns columns) {
  const Strip strip = columns.strip();
  const Channels channels = channels_of(transform, strip);
  PackPair sums;
  strip.for_each_row<2>(
      [&](int64_t offset, int count) {
        return BackwardRow{dy.fetch(offset, count), x.fetch(offset, count)};
      },
      [&](int64_t, const BackwardRow& row) {
        const Pack centred = row.x.values() - channels.mean, g = channels.masked(row.dy.values(), centred);
        sums = {multiply_add(g, centred, sums.first), sums.second + g};
      });
  sums = {columns.total(sums.first) * channels.rstd, columns.total(sums.second)};
  if (strip.leads) pieces.store(columns.slot(strip), sums, strip.count);
}

void batch_norm_sums(const Context& context, const BatchNormSums& call) {
  if (jit::run(context, call)) return;
  const Columns columns = columns_of(call.x);
  const PieceSums pieces(context, 1, columns.pieces(), columns.width());
  launch(context, batch_norm_sums_kernel, columns.grid(), pieces, call.dy, call.x, transform_of(call.transform),
         columns);
  write_totals(context, pieces, call.dgain, call.dbias);
}

__global__ void __launch_bounds__(kBlock, 2)
    batch_norm_backward_kernel(Span dx, Span dy, Span x, Span addend, const float* dgain, const float* dbias,
                               float inverse_count, Transform transform, Columns columns) {
  const Strip strip = columns.strip();
  const Channels channels = channels_of(transform, strip);
  // What the statistics take from the gradient is a line in the centred input.
  const Pack slope = Span(dgain).load(strip.column, strip.count) * inverse_count * channels.rstd;
  const Pack intercept = Span(dbias).load(strip.column, strip.count) * inverse_count;
  strip.for_each_row<2>(
      [&](int64_t offset, int count) {
        return BackwardRow{dy.fetch(offset, count), x.fetch(offset, count), addend.fetch(offset, count)};
      },
      [&](int64_t offset, const BackwardRow& row) {
        const Pack centred = row.x.values() - channels.mean;
        const Pack g = channels.masked(row.dy.values(), centred) - multiply_add(centred, slope, intercept);
        dx.store(offset, multiply_add(g, channels.scale, row.addend.values()), strip.count);
      });
}

void batch_norm_backward(const Context& context, const BatchNormBackward& call) {
  if (jit::run(context, call)) return;
  const Columns columns = columns_of(call.x);
  const auto sums = [&](const View& view) { return call.inverse_count == 0 ? nullptr : view.as<float>(); };
  launch(context, batch_norm_backward_kernel, columns.grid(), call.dx, call.dy, call.x, call.addend, sums(call.dgain),
         sums(call.dbias), call.inverse_count, transform_of(call.transform), columns);
}

}  // namespace

void write_totals(const Context& context, const PieceSums& sums, const View& first, const View& second) {
  launch(context, write_totals_kernel, sums.columns.grid(), first, second, sums);
}

void add_batch_norm(KernelTable& table) {
  table.add(channel_moments);
  table.add(batch_norm_forward);
  table.add(batch_norm_sums);
  table.add(batch_norm_backward);
}

}  // namespace kinema::kernels::cuda
