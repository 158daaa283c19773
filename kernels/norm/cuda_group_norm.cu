#include "kernels/jit/cuda_calls.h"
#include "kernels/norm/cuda.cuh"
#include "kernels/norm/group_norm.h"

namespace kinema::kernels::cuda {
namespace {

/// GroupMoments, by a warp for each group of each sample: its cost is the wait for its loads.
__global__ void __launch_bounds__(kBlock)
    pool_groups_kernel(float* means, float* scales, const float* mean, const float* variance, const float* gain,
                       int64_t count, Divisor<int64_t> channels, int group_size, float epsilon) {
  const int64_t first = thread_index() / kWarp * group_size;
  if (first >= count) return;
  const auto average = [&](auto term) {
    float sum = 0;
#pragma unroll 2
    for (int i = lane_index(); i < group_size; i += kWarp) sum += term(first + i);
    return warp_reduce(sum) / static_cast<float>(group_size);
  };
  const float centre = average([&](int64_t i) { return mean[i]; });
  const float spread = average([&](int64_t i) { return variance[i] + (mean[i] - centre) * (mean[i] - centre); });
  gain += channels.divide(first).remainder;
  for (int i = lane_index(); i < group_size; i += kWarp) {
    means[first + i] = centre;
    scales[first + i] = gain[i] / sqrtf(spread + epsilon);
  }
}

/// A thread walks down one pack of a sample's channels, with their constants in its registers.
__global__ void __launch_bounds__(kBlock)
    group_norm_kernel(Span y, Span x, Span means, Span scales, Span biases, bool silu, Columns columns) {
  const Columns::Strip strip = columns.strip();
  const int64_t own = strip.group * columns.width() + strip.column;
  const Pack mean = means.load(own, strip.count), scale = scales.load(own, strip.count),
             bias = biases.load(strip.column, strip.count);
  strip.for_each_row<4>([&](int64_t offset, int count) { return x.fetch(offset, count); },
                        [&](int64_t offset, const Fetched& row) {
                          const Pack value = multiply_add(row.values() - mean, scale, bias);
                          const auto gated = [&](int i) { return __fdividef(value[i], 1 + __expf(-value[i])); };
                          y.store(offset, silu ? make_pack(gated) : value, strip.count);
                        });
}

void group_norm_forward(const Context& context, const GroupNormForward& call) {
  const Columns columns(call.x.size(0), call.x.size(1), call.x.size(2));
  const int64_t constants = call.mean.numel();
  float *const means = context.scratch<float>(constants), *const scales = context.scratch<float>(constants);
  launch(context, pool_groups_kernel, grid_for(constants / call.group_size * kWarp), means, scales,
         call.mean.as<float>(), call.variance.as<float>(), call.gain.as<float>(), constants, columns.width(),
         call.group_size, call.epsilon);
  if (jit::run(context, call, means, scales)) return;
  launch(context, group_norm_kernel, columns.grid(), call.y, call.x, means, scales, call.bias, call.silu, columns);
}

struct Upstream {
  Span dy, x;
  const float *mean, *scale, *bias;
  bool silu;

  Upstream(const GroupNormUpstream& given)
      : dy(given.dy),
        x(given.x),
        mean(given.mean.as<float>()),
        scale(given.scale.as<float>()),
        bias(given.bias.as<float>()),
        silu(given.silu) {}

  struct Row {
    Fetched dy, x;
  };

  /// Calls `use(offset, c, g, scale)` for the strip's rows. `own` is where its sample's constants are.
  template <class Use>
  KINEMA_DEVICE void for_each_row(const Columns::Strip& strip, int64_t own, Use use) const {
    const Pack centre = Span(mean).load(own, strip.count), factor = Span(scale).load(own, strip.count),
               shift = Span(bias).load(strip.column, strip.count);
    strip.for_each_row<2>(
        [&](int64_t offset, int count) {
          return Row{dy.fetch(offset, count), x.fetch(offset, count)};
        },
        [&](int64_t offset, const Row& row) {
          const Pack centred = row.x.values() - centre, value = multiply_add(centred, factor, shift);
          const auto slope = [&](int i) {
            const float gate = __fdividef(1, 1 + __expf(-value[i]));
            return gate * (1 + value[i] * (1 - gate));
          };
          use(offset, centred, silu ? row.dy.values() * make_pack(slope) : row.dy.values(), factor);
        });
  }
};

__global__ void __launch_bounds__(kBlock) group_norm_sums_kernel(PieceSums pieces, Upstream upstream, Columns columns) {
  const Columns::Strip strip = columns.strip();
  PackPair sums;
  upstream.for_each_row(strip, strip.group * columns.width() + strip.column,
                        [&](int64_t, const Pack& centred, const Pack& g, const Pack&) {
                          sums = {multiply_add(g, centred, sums.first), sums.second + g};
                        });
  sums = {columns.total(sums.first), columns.total(sums.second)};
  if (strip.leads) pieces.store(columns.slot(strip), sums, strip.count);
}

void group_norm_sums(const Context& context, const GroupNormSums& call) {
  const View& x = call.upstream.x;
  const Columns columns(x.size(0), x.size(1), x.size(2));
  const PieceSums pieces(context, x.size(0), columns.pieces(), columns.width());
  launch(context, group_norm_sums_kernel, columns.grid(), pieces, call.upstream, columns);
  write_totals(context, pieces, call.moment, call.total);
}

__global__ void __launch_bounds__(kBlock, 2)
    group_norm_backward_kernel(Span dx, const float* slopes, const float* offsets, Upstream upstream, Columns columns) {
  const Columns::Strip strip = columns.strip();
  const int64_t own = strip.group * columns.width() + strip.column;
  const Pack slope = Span(slopes).load(own, strip.count), intercept = Span(offsets).load(own, strip.count);
  upstream.for_each_row(strip, own, [&](int64_t offset, const Pack& centred, const Pack& g, const Pack& scale) {
    dx.store(offset, g * scale - multiply_add(centred, slope, intercept), strip.count);
  });
}

void group_norm_backward(const Context& context, const GroupNormBackward& call) {
  const Columns columns(call.dx.size(0), call.dx.size(1), call.dx.size(2));
  launch(context, group_norm_backward_kernel, columns.grid(), call.dx, call.slope.as<float>(), call.offset.as<float>(),
         call.upstream, columns);
}

}  // namespace

void add_group_norm(KernelTable& table) {
  table.add(group_norm_forward);
  table.add(group_norm_sums);
  table.add(group_norm_backward);
}

}  // namespace kinema::kernels::cuda
