// The convolution and its data gradient: windows by output channels, summed over taps and input channels.
//
// With a stride s, the input positions fall into s phases, by (position + padding) % s, and phase r meets only the taps
// r, r + s, and so on. The gradient of one phase is therefore a convolution of dy, of stride 1, with those taps in
// reverse. The phases have the same windows, so where the channels are few they share one product, side by side.
#include "kernels/conv/cuda.cuh"
#include "kernels/conv/cuda_name.h"
#include "kernels/route/cuda_tuner.h"

namespace kinema::kernels::cuda {
namespace {

constexpr int kWideTile = 128, kNarrowTile = 64;

/// Makes [phases..., rows, taps..., channels] of a filter [rows, kd, kh, kw, channels], with zeros where it has
/// nothing.
struct Arrangement {
  struct Axis {
    Divisor<int> phases, count;
    int first, step, size;
    int64_t stride;
  };

  Axis rows, taps[3], channels;
  int elements;
};

__global__ void __launch_bounds__(kBlock) arrange_filter_kernel(Span out, Span filter, Arrangement plan) {
  if (thread_index() >= plan.elements) return;
  int index = static_cast<int>(thread_index()), taps[3];
  const int channel = plan.channels.count.peel(index);
#pragma unroll
  for (int i = 2; i >= 0; --i) taps[i] = plan.taps[i].first + plan.taps[i].count.peel(index) * plan.taps[i].step;
  const int row = plan.rows.count.peel(index);

  bool exists = row < plan.rows.size && channel < plan.channels.size;
  int64_t offset = row * plan.rows.stride + channel * plan.channels.stride;
#pragma unroll
  for (int i = 2; i >= 0; --i) {
    const int tap = taps[i] + plan.taps[i].phases.peel(index);
    exists = exists && tap < plan.taps[i].size;
    offset += tap * plan.taps[i].stride;
  }
  out.set(thread_index(), exists ? filter.get(offset) : 0.0F);
}

/// The right factor, [1, n, k]: the filter itself where it already has that form.
View filter_matrix(const Context& context, const View& filter, int64_t channels, const Sweeps& sweeps,
                   const Spreads& spreads) {
  const int64_t phases = spreads[0].phases * spreads[1].phases * spreads[2].phases;
  const int64_t rows = phases == 1 ? filter.size(0) : round_up(filter.size(0), kPack);
  const Dims shape{1, phases * rows, count_taps(sweeps) * channels};
  const bool in_order = sweeps[0].tap_step == 1 && filter.strides == contiguous_strides(filter.sizes);
  if (shape.product() == 0 || (in_order && is_chunked(filter) && shape.product() == filter.numel())) {
    return dense_view(filter.data, filter.dtype, shape);
  }

  const auto axis = [&](int i, int64_t count, int64_t phase_count = 1, int64_t first = 0, int64_t step = 1) {
    return Arrangement::Axis{
        phase_count,     count, static_cast<int>(first), static_cast<int>(step), static_cast<int>(filter.size(i)),
        filter.stride(i)};
  };
  const auto taps = [&](int i) {
    return axis(i + 1, sweeps[i].taps, spreads[i].phases, sweeps[i].first_tap, sweeps[i].tap_step);
  };
  const Arrangement plan{axis(0, rows), {taps(0), taps(1), taps(2)}, axis(4, channels), coordinate(shape.product())};
  const View matrix = context.scratch(filter.dtype, shape);
  launch(context, arrange_filter_kernel, grid_for(plan.elements), matrix, filter, plan);
  return matrix;
}

/// `input` is chunked. `filter` is [out's channels, kd, kh, kw, input's channels], with any strides.
void convolve(const Context& context, const View& out, const View& input, const View& filter, const Epilogue& epilogue,
              const Sweeps& sweeps, const Spreads& spreads = {}) {
  const View matrix = filter_matrix(context, filter, input.size(4), sweeps, spreads);
  const VolumeOutput output(out, epilogue, sweeps, spreads);
  if (convolve_on_hopper(context, output, input, matrix, sweeps)) return;
  const ProductShape shape(1, input.size(0) * count_windows(sweeps), matrix.size(1), matrix.size(2));
  const auto run = [&]<class Math>(std::type_identity<Math>) {
    using T = typename Math::Element;
    launch_product<Math>(context, shape, PatchSource<T, true>(input, sweeps), MatrixSource<T, true>(matrix), output);
  };
  if (shape.n <= kNarrowTile) return with_math<kNarrowTile>(context, input.dtype, run);
  with_math<kWideTile>(context, input.dtype, run);
}

void gather_and_convolve(const Context& context, const ConvForward& call) {
  convolve(context, call.y, chunked(context, call.x), call.filter, call.epilogue,
           forward_sweeps(call.y, call.x, call.filter, call.geometry));
}

void conv_forward(const Context& context, const ConvForward& call) {
  const View &y = call.y, &x = call.x, &filter = call.filter;
  if (!is_worth_unfolding(y, x, filter, call.geometry)) return gather_and_convolve(context, call);
  run_faster(context, {[&] { return name_of(call.kName, y, x, filter, call.geometry) + " unfolded"; }, call.flops(),
                       call.epilogue.addend.data == y.data ? y : View(),
                       [&](const Context& in) { gather_and_convolve(in, call); },
                       [&](const Context& in) {
                         const View patches = unfold(in, y, x, filter, call.geometry);
                         gather_and_convolve(in, {y, patches, unfolded(filter), {}, call.epilogue});
                       }});
}

void conv_data_gradient(const Context& context, const ConvDataGradient& call) {
  const View dy = chunked(context, call.dy);
  View filter = call.filter;
  std::swap(filter.sizes[0], filter.sizes[4]);
  std::swap(filter.strides[0], filter.strides[4]);

  const auto& [strides, paddings] = call.geometry;
  const int64_t all_phases = int64_t{strides[0]} * strides[1] * strides[2];
  const bool together = all_phases * round_up(call.dx.size(4), kPack) <= kWideTile;
  for (int64_t number = 0; number < (together ? 1 : all_phases); ++number) {
    Sweeps sweeps;
    Spreads spreads;
    int64_t rest = number;
    for (int i = 0; i < 3; rest /= strides[i++]) {
      // Phase r of window q is position q * s + r - padding, which tap r + j * s carried to dy's position q - j.
      const int64_t s = strides[i], padding = paddings[i], r = rest % s, phases = together ? s : 1;
      const int64_t first = ceil_div(padding - (r + phases - 1), s),
                    end = ceil_div(call.dx.size(i + 1) + padding - r, s);
      const int64_t taps = ceil_div(filter.size(i + 1) - r, s);
      sweeps[i] = Sweep{end - first, 1, first - (taps - 1), taps, r + (taps - 1) * s, -s}.trimmed(dy.size(i + 1));
      spreads[i] = {phases, s, first * s + r - padding};
    }
    if (count_windows(sweeps) > 0) convolve(context, call.dx, dy, filter, call.epilogue, sweeps, spreads);
  }
}

}  // namespace

void add_conv(KernelTable& table) {
  table.add(conv_forward);
  table.add(conv_data_gradient);
  table.add(conv_filter_gradient);
}

}  // namespace kinema::kernels::cuda
