#include "kernels/conv/depthwise.h"
#include "kernels/conv/specialised_depthwise.cuh"
#include "kernels/jit/cuda_calls.h"
#include "kernels/jit/cuda_chains.h"

namespace kinema::kernels::cuda::jit {
namespace {

constexpr std::string_view kHeader = "kernels/conv/specialised_depthwise.cuh";

/// What larger filters meet would not fit in registers, nor would it in f32 for the convolution itself.
bool suits_runs(const View& x, const View& filter) {
  return filter.size(0) <= 3 && filter.size(1) <= 3 && x.size(3) % kPack == 0 && x.size(3) <= 1 << 20 &&
         suits_flat(x.numel());
}

struct Cut {
  RunGrid grid;
  std::string type;
  int64_t bands, tiles;

  Cut(const View& x, const View& filter) : type(instance("Runs", x.size(3), filter.size(0), filter.size(1))) {
    const int64_t across = ceil_div(x.size(2), kRun), lanes = depthwise_lanes(x.size(3));
    grid = {across, x.size(1), static_cast<int>(x.size(2)), static_cast<int>(x.size(0) * x.size(1) * across)};
    bands = ceil_div(x.size(3), lanes * kPack);
    tiles = ceil_div(grid.count, kBlock / lanes);
  }
};

}  // namespace

bool run(const Context& context, const Depthwise& call) {
  if (call.stride != kUnitStride || !is_half(call.x.dtype) || !suits_runs(call.x, call.filter) ||
      !have_packs(call.y, call.x, call.filter, call.bias, call.addend) || !is_wanted(context, call.bytes())) {
    return false;
  }
  const Cut cut(call.x, call.filter);
  const DepthwiseCall depthwise{call.y.data,           call.x.data, call.addend.data, call.filter.as<float>(),
                                call.bias.as<float>(), cut.grid};
  const std::string kernel =
      instance("depthwise_run_kernel", cut.type, call.reversed, type_of(call.y), type_of(call.x), type_of(call.addend));
  launch(context, {kHeader, kernel}, dim3(cut.tiles, cut.bands), kBlock, {&depthwise});
  return true;
}

bool run(const Context& context, const DepthwiseFilterGradient& call) {
  if (call.stride != kUnitStride || !suits_runs(call.x, call.dfilter) || !have_packs(call.x, call.dy) ||
      !is_wanted(context, call.bytes()))
    return false;
  const Cut cut(call.x, call.dfilter);
  const int64_t rows = call.dfilter.size(0), abreast = cut.bands * rows;
  const unsigned pieces = count_pieces(cut.tiles, 4 * gpu_of(context).multiprocessors / abreast);
  float* const parts = pieces > 1 ? context.scratch<float>(call.dfilter.numel() * pieces) : nullptr;
  const TapsCall taps{call.dfilter.as<float>(), call.x.data, call.dy.data, cut.grid};
  launch(context, {kHeader, instance("depthwise_taps_kernel", cut.type, type_of(call.x), type_of(call.dy))},
         dim3(abreast, pieces), kBlock, {&taps, &parts});
  if (pieces > 1) sum_parts(context, call.dfilter, parts, rows, pieces, false);
  return true;
}

}  // namespace kinema::kernels::cuda::jit
