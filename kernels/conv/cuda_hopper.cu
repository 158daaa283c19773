// The three convolutions on Hopper, where tensor copies gather the patches. Their matrix is cut into panels: 64
// channels of one tap, with zeros past the last channel. Bound by the products.
#include "kernels/common/ring.cuh"
#include "kernels/conv/cuda.cuh"
#include "kernels/conv/splits.h"

namespace kinema::kernels::cuda {
namespace {

std::array<Windows, 3> windows_of(const Sweeps& sweeps) {
  const auto along = [](const Sweep& s) { return Windows{s.windows, s.origin, s.stride, s.taps}; };
  return {along(sweeps[0]), along(sweeps[1]), along(sweeps[2])};
}

/// The rule: the input's channels fill two thirds of their panels, and the result has more than one panel of its own.
bool suits_hopper(const Context& context, const View& input, const Sweeps& sweeps, int64_t result_channels) {
  return may_use_hopper(context, input.dtype) && 3 * input.size(4) >= 2 * round_up(input.size(4), kPanel) &&
         result_channels > kPanel && has_patch_map(input, windows_of(sweeps));
}

class Patches {
 public:
  /// A copy takes `rows` windows.
  Patches(const View& input, const Sweeps& sweeps, int rows)
      : map_(patch_map(input, windows_of(sweeps), rows)),
        tap_panels_(ceil_div(input.size(4), kPanel)),
        panels_(coordinate(count_taps(sweeps) * tap_panels_.value())) {
    for (int i = 0; i < 3; ++i) {
      const Sweep& sweep = sweeps[i];
      axes_[i] = {sweep.windows, sweep.taps, static_cast<int>(sweep.stride), static_cast<int>(sweep.origin)};
    }
  }

  __host__ __device__ int panels() const { return panels_; }
  KINEMA_DEVICE int tap_of(int panel) const { return tap_panels_.divide(panel).quotient; }
  KINEMA_DEVICE int channel_of(int panel) const { return tap_panels_.divide(panel).remainder * kPanel; }

  KINEMA_DEVICE void load(const Stage& stage, int offset, int window, int panel) const {
    int at[5], tap = tap_of(panel);
    uint16_t taps[3];
#pragma unroll
    for (int i = 2; i >= 0; --i) {
      at[i + 1] = axes_[i].windows.peel(window) * axes_[i].stride + axes_[i].origin;
      taps[i] = axes_[i].taps.peel(tap);
    }
    at[0] = window;
    at[4] = channel_of(panel);
    stage.load_patches(offset, map_, at, taps);
  }

 private:
  struct Axis {
    Divisor<int> windows, taps;
    int stride, origin;
  };

  CUtensorMap map_;
  Divisor<int> tap_panels_;
  int panels_;
  Axis axes_[3];
};

/// Windows by output channels. A slice is a panel.
struct ConvolutionFactors {
  static constexpr bool kTransposed = false;

  Patches patches;
  CUtensorMap filter;  ///< [output channels, taps, channels]

  template <class Slices>
  KINEMA_DEVICE void load(const Stage& stage, int m, int n, int slice) const {
    patches.load(stage, 0, m, slice);
    stage.load_box(Slices::kOffsetOfB, filter, {n, patches.tap_of(slice), patches.channel_of(slice)});
  }
};

/// Output channels by panels. A slice is 64 windows.
struct FilterGradientFactors {
  static constexpr bool kTransposed = true;

  Patches patches;
  CUtensorMap dy;  ///< [windows, output channels]

  template <class Slices>
  KINEMA_DEVICE void load(const Stage& stage, int m, int n, int slice) const {
    const int window = slice * kPanel;
#pragma unroll
    for (int i = 0; i < 2; ++i) stage.load_box(i * Slices::kPanelBytes, dy, {window, m + i * kPanel});
#pragma unroll 1
    for (int i = 0; i < Slices::kPanelsOfB; ++i) {  // panels past the last repeat it: their sums are never stored
      patches.load(stage, Slices::kOffsetOfB + i * Slices::kPanelBytes, window,
                   min(n / kPanel + i, patches.panels() - 1));
    }
  }
};

/// Sums pass through the ring's memory on their way out, to reach global memory as packs. The padding spares the banks.
template <int kCount, class Output>
KINEMA_DEVICE void store_sums(const Accumulator (&sums)[kCount], const Output& output, const ProductShape& shape,
                              int part, int m, int n) {
  constexpr int kRows = kWorkerRows / kWorkerWarps;
  auto* const rows = reinterpret_cast<float(*)[8 * kCount + 8]>(panel_memory()) + kRows * warp_index();
  synchronise_workers();
#pragma unroll
  for (int e = 0; e < 4 * kCount; e += 2) {
    float* pair = &rows[Accumulator::row(e % 4)][e / 4 * 8 + Accumulator::column(0)];
    *reinterpret_cast<float2*>(pair) = {sums[e / 4][e % 4], sums[e / 4][e % 4 + 1]};
  }
  __syncwarp();
  const int first_row = m + kRows * warp_index(), first = lane_index() % kCount * kPack;
  if (n + first >= shape.n) return;
  const auto column = output.column(part, n + first);
#pragma unroll 1
  for (int row = lane_index() / kCount; row < min(kRows, shape.m - first_row); row += kWarp / kCount) {
    const auto* from = static_cast<const float*>(__builtin_assume_aligned(&rows[row][first], 16));
    output.store(column, first_row + row, make_pack([&](int i) { return from[i]; }));
  }
}

/// The shape's depths count slices.
template <class T, int kColumns, class Factors, class Output>
__global__ void __launch_bounds__(kHopperThreads, 1)
    hopper_conv_kernel(const __grid_constant__ Factors factors, const __grid_constant__ ProductShape shape,
                       const __grid_constant__ Output output) {
  using Slices = SliceRing<T, kColumns, Factors::kTransposed>;
  const unsigned across = (shape.n + kColumns - 1) / kColumns, down = (shape.m + kWorkerRows - 1) / kWorkerRows;
  const int n = blockIdx.x % across * kColumns, m = blockIdx.x / across % down * kWorkerRows;
  const int part = blockIdx.x / across / down;
  const int begin = part * shape.split_depth, end = min(shape.k, begin + shape.split_depth);

  Slices ring;
  const auto load = [&] {
#pragma unroll 1
    for (int slice = begin; slice < end; ++slice) {
      ring.fill([&](const Stage& stage) { factors.template load<Slices>(stage, m, n, slice); });
    }
  };
  const auto work = [&] {
    Accumulator sums[kColumns / 8];
    ring.multiply(sums, end - begin);
    store_sums(sums, output, shape, part, m, n);
  };
  specialise(load, work);
}

/// The wider tile reads less for each product, so it is taken unless it adds padding.
int tile_columns(int64_t n) { return round_up(n, 128) % 256 == 0 ? 256 : 128; }

int64_t count_tiles(const ProductShape& shape) {
  return ceil_div(shape.m, kWorkerRows) * ceil_div(shape.n, tile_columns(shape.n));
}

template <class Factors, class Output>
void multiply(const Context& context, DType dtype, const ProductShape& shape, const Factors& factors,
              const Output& output) {
  const auto run = [&]<class T, int kColumns>() {
    const Grid grid =
        hopper_grid(count_tiles(shape) * shape.splits, SliceRing<T, kColumns, Factors::kTransposed>::kBytes);
    launch(context, hopper_conv_kernel<T, kColumns, Factors, Output>, grid, factors, shape, output);
  };
  with_half_type(dtype, [&]<class T>() {
    tile_columns(shape.n) == 256 ? run.template operator()<T, 256>() : run.template operator()<T, 128>();
  });
}

}  // namespace

bool convolve_on_hopper(const Context& context, const VolumeOutput& output, const View& input, const View& matrix,
                        const Sweeps& sweeps) {
  const int64_t n = matrix.size(1);
  if (!suits_hopper(context, input, sweeps, n)) return false;
  const View filter = dense_view(matrix.data, matrix.dtype, {n, count_taps(sweeps), input.size(4)});
  const ConvolutionFactors factors{{input, sweeps, kWorkerRows}, box_map(filter, {tile_columns(n), 1, kPanel})};
  multiply(context, input.dtype, {1, input.size(0) * count_windows(sweeps), n, factors.patches.panels()}, factors,
           output);
  return true;
}

bool filter_gradient_on_hopper(const Context& context, const View& x, const View& dy, int64_t channels,
                               const Sweeps& sweeps, const std::function<MatrixOutput(const Dims&)>& place) {
  if (!suits_hopper(context, x, sweeps, channels) || !is_mappable(dy)) return false;
  const FilterGradientFactors factors{{x, sweeps, kPanel}, box_map(dy, {kPanel, kPanel})};
  ProductShape shape(1, channels, int64_t{factors.patches.panels()} * kPanel, ceil_div(dy.size(1), kPanel));

  const SplitSum sum{count_tiles(shape), tile_columns(shape.n), shape.k, gpu_of(context).multiprocessors};
  shape.split_depth = static_cast<int>(sum.cheapest_depth());
  shape.splits = static_cast<int>(ceil_div(shape.k, shape.split_depth));
  multiply(context, x.dtype, shape, factors, place({shape.splits, shape.m, shape.n}));
  return true;
}

}  // namespace kinema::kernels::cuda
