// Patches written out, for inputs of a few channels. Gathered in place, each tap is padded to a chunk of 8 channels,
// which multiplies the products by as much as 8. Bound by the writes: the input is small, and stays in the caches.
#include "kernels/conv/cuda.cuh"

namespace kinema::kernels::cuda {
namespace {

constexpr int kWindowsPerThread = 8;

struct Unfolding {
  struct Axis {
    Divisor<int> windows, taps;
    int size, stride, origin;
  };

  Axis axes[3];
  Divisor<int> channels, packs;  ///< of a position, and of a patch
  int columns, windows;
  int abreast;  ///< windows that the grid makes at a time
};

/// A thread keeps to one pack of columns, so that it finds their taps once.
__global__ void __launch_bounds__(kBlock) unfold_kernel(uint4* out, const uint16_t* x, Unfolding plan) {
  const auto [first, pack] = plan.packs.divide(static_cast<int>(thread_index()));
  if (first >= plan.abreast) return;
  const Unfolding::Axis* axes = plan.axes;
  const auto offset_of = [&](const int(&at)[3]) {
    return ((at[0] * axes[1].size + at[1]) * axes[2].size + at[2]) * plan.channels.value();
  };

  int taps[kPack][3], offsets[kPack];
#pragma unroll
  for (int e = 0; e < kPack; ++e) {
    int index = pack * kPack + e;
    const bool is_padding = index >= plan.columns;
    const int channel = plan.channels.peel(index);
#pragma unroll
    for (int i = 2; i >= 0; --i) taps[e][i] = axes[i].taps.peel(index);
    offsets[e] = offset_of(taps[e]) + channel;
    if (is_padding) taps[e][0] = 1 << 30;  // outside the input, from any window
  }

#pragma unroll 1
  for (int window = first; window < plan.windows; window += plan.abreast) {
    int sample = window, corner[3];
#pragma unroll
    for (int i = 2; i >= 0; --i) corner[i] = axes[i].windows.peel(sample) * axes[i].stride + axes[i].origin;
    const int start = offset_of({sample * axes[0].size + corner[0], corner[1], corner[2]});
    uint32_t words[kPack / 2] = {};
#pragma unroll
    for (int e = 0; e < kPack; ++e) {
      const auto inside = [&](int i) { return static_cast<unsigned>(corner[i]) + taps[e][i] < axes[i].size; };
      if (inside(0) & inside(1) & inside(2)) words[e / 2] |= uint32_t{x[start + offsets[e]]} << e % 2 * 16;
    }
    out[int64_t{window} * plan.packs.value() + pack] = {words[0], words[1], words[2], words[3]};
  }
}

}  // namespace

bool is_worth_unfolding(const View& y, const View& x, const View& filter, const ConvGeometry& geometry) {
  const int64_t taps = filter.sizes.slice(1, 4).product();
  return is_half(x.dtype) && x.size(4) <= kPack / 2 && taps > 1 && taps * x.size(4) <= y.size(4) &&
         std::max(x.numel(), y.numel() / kPack) < 1 << 29 && count_taps(forward_sweeps(y, x, filter, geometry)) == taps;
}

View unfold(const Context& context, const View& y, const View& x, const View& filter, const ConvGeometry& geometry) {
  const Sweeps sweeps = forward_sweeps(y, x, filter, geometry);
  const int64_t columns = count_taps(sweeps) * x.size(4), packs = ceil_div(columns, kPack);
  const int64_t windows = y.numel() / y.size(4), abreast = ceil_div(windows, kWindowsPerThread);
  Unfolding plan{{}, x.size(4), packs, coordinate(columns), coordinate(windows), coordinate(abreast)};
  for (int i = 0; i < 3; ++i) {
    plan.axes[i] = {sweeps[i].windows, sweeps[i].taps, static_cast<int>(x.size(i + 1)),
                    static_cast<int>(sweeps[i].stride), static_cast<int>(sweeps[i].origin)};
  }
  const View patches = context.scratch(x.dtype, y.sizes.with(4, packs * kPack));
  launch(context, unfold_kernel, grid_for(abreast * packs), patches.as<uint4>(), x.as<uint16_t>(), plan);
  return patches;
}

}  // namespace kinema::kernels::cuda
