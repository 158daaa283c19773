// Convolution as an implicit matrix product. The matrix of patches has a row for each window and a column for each tap
// and channel; it is never stored, but gathered a chunk at a time.
#pragma once

#include <functional>

#include "kernels/conv/conv.h"
#include "kernels/gemm/product.cuh"

namespace kinema::kernels::cuda {

/// The windows along one axis. Tap j of window q reads position q * stride + origin + j of the input, and is tap
/// first_tap + j * tap_step of the filter.
struct Sweep {
  int64_t windows, stride, origin;
  int64_t taps, first_tap, tap_step;

  /// Without the taps that only ever meet padding, in an input of this size.
  Sweep trimmed(int64_t size) const {
    const int64_t skipped = std::max<int64_t>(0, -origin - (windows - 1) * stride);
    const int64_t kept = std::max<int64_t>(0, std::min(taps, size - origin) - skipped);
    return {windows, stride, origin + skipped, kept, first_tap + skipped * tap_step, tap_step};
  }
};

using Sweeps = std::array<Sweep, 3>;

inline Sweeps forward_sweeps(const View& y, const View& x, const View& filter, const ConvGeometry& geometry) {
  Sweeps sweeps;
  for (int i = 0; i < 3; ++i) {
    const Sweep whole{y.size(i + 1), geometry.stride[i], -geometry.padding[i], filter.size(i + 1), 0, 1};
    sweeps[i] = whole.trimmed(x.size(i + 1));
  }
  return sweeps;
}

inline int64_t count_windows(const Sweeps& s) { return s[0].windows * s[1].windows * s[2].windows; }
inline int64_t count_taps(const Sweeps& s) { return s[0].taps * s[1].taps * s[2].taps; }

/// The patches of a dense, chunked input, as a Source. Chunks run along the channels, so with AlongK the windows are
/// the lines and the taps make k, as in the convolution; without, it is the other way round, as in the filter's
/// gradient.
template <class T, bool AlongK>
class PatchSource {
 public:
  static constexpr bool kAlongK = AlongK;

  /// A window's corner, or a tap's distance from it.
  struct Line {
    int at[3];
    int64_t address;  ///< in bytes
  };

  PatchSource(const View& input, const Sweeps& sweeps)
      : data_(input.as<T>()), channels_(input.size(4)), position_bytes_(coordinate(input.size(4) * sizeof(T))) {
    coordinate(input.numel() / input.size(4));
    last_line_ = coordinate(kAlongK ? input.size(0) * count_windows(sweeps) - 1
                                    : count_taps(sweeps) * input.size(4) - kChunk<T>);
    for (int i = 0; i < 3; ++i) {
      const Sweep& sweep = sweeps[i];
      axes_[i] = {sweep.windows, std::max<int64_t>(sweep.taps, 1), static_cast<int>(input.size(i + 1)),
                  static_cast<int>(sweep.stride), static_cast<int>(sweep.origin)};
    }
  }

  KINEMA_DEVICE Line line(int, int first, int further) const {
    const int i = min(first + further, last_line_);
    Line line = kAlongK ? window(i) : tap(i);
    line.address += reinterpret_cast<int64_t>(data_);
    return line;
  }

  KINEMA_DEVICE Line step(int k) const { return kAlongK ? tap(k) : window(k); }

  KINEMA_DEVICE Chunk chunk(const Line& line, const Line& step) const {
    const auto inside = [&](int i) { return static_cast<unsigned>(line.at[i] + step.at[i]) < axes_[i].size; };
    return {reinterpret_cast<const void*>(line.address + step.address), inside(0) && inside(1) && inside(2)};
  }

 private:
  struct Axis {
    Divisor<int> windows, taps;
    int size, stride, origin;
  };

  KINEMA_DEVICE Line window(int index) const {
    Line corner;
#pragma unroll
    for (int i = 2; i >= 0; --i) corner.at[i] = axes_[i].windows.peel(index) * axes_[i].stride + axes_[i].origin;
    corner.address = bytes_to(index * axes_[0].size + corner.at[0], corner.at[1], corner.at[2], 0);
    return corner;
  }

  KINEMA_DEVICE Line tap(int index) const {
    const int channel = channels_.peel(index), w = axes_[2].taps.peel(index), h = axes_[1].taps.peel(index);
    return {{index, h, w}, bytes_to(index, h, w, channel)};
  }

  KINEMA_DEVICE int64_t bytes_to(int plane, int h, int w, int channel) const {
    const int position = (plane * axes_[1].size + h) * axes_[2].size + w;
    return int64_t{position} * position_bytes_ + static_cast<uint32_t>(channel * sizeof(T));
  }

  const T* data_;
  Divisor<int> channels_;
  int position_bytes_;
  int last_line_;  ///< lines past it repeat it: their sums are never stored
  Axis axes_[3];
};

/// Where results go along one axis: phase p of window q is position q * stride + origin + p, if that exists. It takes
/// the filter's taps p further on.
struct Spread {
  int64_t phases = 1, stride = 1, origin = 0;
};

using Spreads = std::array<Spread, 3>;

/// An Output whose rows are windows, and whose columns are phases of whole packs of channels.
class VolumeOutput {
 public:
  struct Column {
    int origin[3];
    int channel, count;
    Pack bias;
  };

  VolumeOutput(const View& out, const Epilogue& epilogue, const Sweeps& sweeps, const Spreads& spreads)
      : epilogue_(out, epilogue), channels_(out.size(4)), phase_columns_(round_up(channels_, kPack)) {
    for (int i = 0; i < 3; ++i) {
      axes_[i] = {sweeps[i].windows, spreads[i].phases, coordinate(out.size(i + 1)),
                  static_cast<int>(spreads[i].stride), static_cast<int>(spreads[i].origin)};
    }
  }

  KINEMA_DEVICE Column column(int, int index) const {
    const int channel = phase_columns_.peel(index), count = pack_count(channels_ - channel);
    Column column{{}, channel, count, epilogue_.bias.load(channel, count)};
#pragma unroll
    for (int i = 2; i >= 0; --i) column.origin[i] = axes_[i].origin + axes_[i].phases.peel(index);
    return column;
  }

  KINEMA_DEVICE void store(const Column& column, int index, const Pack& sums) const {
    int at[3];
#pragma unroll
    for (int i = 2; i >= 0; --i) at[i] = axes_[i].windows.peel(index) * axes_[i].stride + column.origin[i];
    int64_t position = index;
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      if (at[i] < 0 || at[i] >= axes_[i].size) return;
      position = position * axes_[i].size + at[i];
    }
    epilogue_.store(position * channels_ + column.channel, sums + column.bias, column.count);
  }

 private:
  struct Axis {
    Divisor<int> windows, phases;
    int size, stride, origin;
  };

  PackEpilogue epilogue_;
  int64_t channels_;
  Divisor<int> phase_columns_;
  Axis axes_[3];
};

void conv_filter_gradient(const Context& context, const ConvFilterGradient& call);

/// Whether the input has 16 bits and at most 4 channels, and its patches are no larger than the output.
bool is_worth_unfolding(const View& y, const View& x, const View& filter, const ConvGeometry& geometry);
/// The patches, chunked, with y's positions. They are the input of a 1x1x1 convolution with `unfolded(filter)`.
View unfold(const Context& context, const View& y, const View& x, const View& filter, const ConvGeometry& geometry);
inline View unfolded(const View& filter) {
  return dense_view(filter.data, filter.dtype, {filter.size(0), 1, 1, 1, filter.numel() / filter.size(0)});
}

// These do nothing, and say so, unless the GPU and the shapes suit. Their views are chunked.

/// `matrix` is [1, out's columns, taps * channels].
bool convolve_on_hopper(const Context& context, const VolumeOutput& output, const View& input, const View& matrix,
                        const Sweeps& sweeps);

/// `dy` is [1, windows, at least `channels`]. `place` says where partial sums of the sizes [parts, channels,
/// taps * x's channels, padded] go.
bool filter_gradient_on_hopper(const Context& context, const View& x, const View& dy, int64_t channels,
                               const Sweeps& sweeps, const std::function<MatrixOutput(const Dims&)>& place);

}  // namespace kinema::kernels::cuda
