// The filter's gradient: output channels by taps and input channels, summed over the windows. Those are many and the
// tiles few, so blocks share out the windows and their sums are added in order afterwards.
#include "kernels/conv/cuda.cuh"
#include "kernels/conv/cuda_name.h"
#include "kernels/route/cuda_tuner.h"

namespace kinema::kernels::cuda {
namespace {

void multiply(const Context& context, const View& x, const View& dy, int64_t channels, const Sweeps& sweeps,
              const std::function<MatrixOutput(const Dims&)>& place) {
  ProductShape shape(1, channels, count_taps(sweeps) * x.size(4), dy.size(1));
  with_math(context, x.dtype, [&]<class Math>(std::type_identity<Math>) {
    using T = typename Math::Element;
    shape.split<Math>(context);
    launch_product<Math>(context, shape, MatrixSource<T, false>(dy), PatchSource<T, false>(x, sweeps),
                         place({shape.splits, shape.m, shape.n}));
  });
}

void gather_and_sum(const Context& context, const ConvFilterGradient& call) {
  const View& dfilter = call.dfilter;
  const Sweeps sweeps = forward_sweeps(call.dy, call.x, dfilter, call.geometry);
  View live = dfilter;  // the taps that meet the input
  for (int i = 0; i < 3; ++i) {
    live.sizes[i + 1] = sweeps[i].taps;
    live.data = live.as<float>() + sweeps[i].first_tap * dfilter.stride(i + 1);
  }
  if (live.sizes != dfilter.sizes && !call.accumulate)
    clear(context, dfilter.data, dfilter.numel() * size_of(DType::f32));
  if (live.numel() == 0) return;

  const int64_t channels = dfilter.size(0), windows = call.dy.numel() / channels;
  const View x = chunked(context, call.x);
  const View dy = chunked(context, dense_view(call.dy.data, call.dy.dtype, {1, windows, channels}));
  View parts;
  const auto place = [&](const Dims& sizes) {
    if (sizes[0] > 1 || sizes[2] != dfilter.numel() / channels || live.sizes != dfilter.sizes)
      return MatrixOutput(parts = context.scratch(DType::f32, sizes));
    const View whole = dense_view(dfilter.data, DType::f32, sizes);
    return MatrixOutput(whole, {.addend = call.accumulate ? whole : View()});
  };
  if (!filter_gradient_on_hopper(context, x, dy, channels, sweeps, place))
    multiply(context, x, dy, channels, sweeps, place);
  if (!parts) return;

  const Dims padded = live.sizes.with(4, parts.size(2) / count_taps(sweeps));
  if (padded == dfilter.sizes) return sum_parts(context, dfilter, parts.as<float>(), 1, parts.size(0), call.accumulate);
  View sums = context.scratch(DType::f32, padded);
  sum_parts(context, sums, parts.as<float>(), 1, parts.size(0), false);
  sums.sizes = live.sizes;
  copy(context, live, sums, call.accumulate);
}

}  // namespace

void conv_filter_gradient(const Context& context, const ConvFilterGradient& call) {
  const View &dfilter = call.dfilter, &x = call.x, &dy = call.dy;
  if (!is_worth_unfolding(dy, x, dfilter, call.geometry)) return gather_and_sum(context, call);
  run_faster(context, {[&] { return name_of(call.kName, dy, x, dfilter, call.geometry) + " unfolded"; }, call.flops(),
                       call.accumulate ? dfilter : View(), [&](const Context& in) { gather_and_sum(in, call); },
                       [&](const Context& in) {
                         const View patches = unfold(in, dy, x, dfilter, call.geometry);
                         gather_and_sum(in, {unfolded(dfilter), patches, dy, {}, call.accumulate});
                       }});
}

}  // namespace kinema::kernels::cuda
