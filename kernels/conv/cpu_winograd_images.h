// Winograd convolution of images, in tiles of 4x4 outputs. Included once a target.
//
// At each of a tile's 36 points there is one matrix product. Its left operand is transformed for a block of tiles by
// all threads together, and is streamed from the shared cache. Each thread then takes panels of a few vectors of
// columns, and makes the right operand, multiplies and transforms back within its own cache. So the transformed filter,
// which is four times the size of the filter, never exists whole.
#if defined(KINEMA_WINOGRAD_IMAGES_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KINEMA_WINOGRAD_IMAGES_H
#undef KINEMA_WINOGRAD_IMAGES_H
#else
#define KINEMA_WINOGRAD_IMAGES_H
#endif

#include <omp.h>

#include "kernels/common/worker_scratch.h"
#include "kernels/conv/conv.h"
#include "kernels/conv/cpu_winograd_points.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::winograd::HWY_NAMESPACE {

inline constexpr int kSquarePoints = kPoints * kPoints, kSquareTaps = kTaps * kTaps;
inline constexpr int kLineFloats = 16;  ///< in a cache line

/// The sums that stay in registers: kRows by at most kPanelVectors.
inline constexpr int kRows = HWY_TARGET == HWY_AVX3 ? 8 : 4, kPanelVectors = HWY_TARGET == HWY_AVX3 ? 2 : 3;
inline constexpr int kPanelWidth = kPanelVectors * kLanes;

/// From one point's matrix to the next. An odd number of lines puts the 36 in different sets of the cache.
constexpr int64_t point_stride(int64_t floats) { return round_up(floats, 2 * kLineFloats) + kLineFloats; }

/// How far ahead of their use a filter's rows and a pixel's channels are fetched.
inline constexpr int64_t kRowsAhead = 3, kChannelsAhead = 64;

HWY_INLINE void fetch(Span at) { __builtin_prefetch(at.data()); }

/// A result, and its epilogue.
struct Destination {
  Span out, addend;
  const float* bias;
  bool rectify;

  Destination(const View& view, const Epilogue& epilogue)
      : out(view),
        addend(epilogue.addend),
        bias(epilogue.bias.as<float>()),
        rectify(epilogue.activation == Activation::relu) {}

  /// Meanwhile it asks for the position `ahead` of this one.
  HWY_INLINE void write(int64_t position, int64_t channel, Floats value, int64_t ahead) const {
    fetch(out + (position + channel + ahead));
    if (addend) fetch(addend + (position + channel + ahead));
    if (bias != nullptr) value += load(bias + channel);
    if (addend) value += addend.load(position + channel);
    out.store(position + channel, rectify ? relu(value) : value);
  }
};

/// The tiles that cover outputs [n, d, h, w, channels], whose first two axes both count images.
struct Tiling {
  int64_t down, across, count;

  explicit Tiling(const Dims& outputs)
      : down(ceil_div(outputs[2], kOutputs)),
        across(ceil_div(outputs[3], kOutputs)),
        count(outputs[0] * outputs[1] * down * across) {}
};

/// The pixels of `images` that one tile meets. A tile past the last meets none.
template <const auto& kMatrix>
struct Patch {
  static constexpr int64_t kOutside = INT64_MIN / 2;
  int64_t rows[kSide<kMatrix>], columns[kSide<kMatrix>];

  Patch(const Tiling& tiling, int64_t tile, const View& images, const ConvGeometry& geometry = {}) {
    const int64_t height = images.size(2), width = images.size(3), channels = images.size(4);
    const int64_t line = tile / tiling.across, image = line / tiling.down;
    int64_t h = line % tiling.down * kOutputs - geometry.padding[1];
    int64_t w = tile % tiling.across * kOutputs - geometry.padding[2];
    for (int i = 0; i < kSide<kMatrix>; ++i, ++h, ++w) {
      rows[i] = tile < tiling.count && h >= 0 && h < height ? (image * height + h) * width * channels : kOutside;
      columns[i] = w >= 0 && w < width ? w * channels : kOutside;
    }
  }

  /// Negative outside the image.
  HWY_INLINE int64_t at(int i, int j) const { return rows[i] + columns[j]; }

  /// Meanwhile it asks for the elements `ahead` of those that it reads.
  HWY_INLINE void spread(float* to, int64_t stride, Span images, int64_t ahead) const {
    spread_square<kMatrix>(to, stride, [&](int i, int j) KINEMA_INLINE {
      if (at(i, j) < 0) return Floats(0.0F);
      fetch(images + (at(i, j) + ahead));
      return images.load(at(i, j));
    });
  }
};

/// Some output and input channels of a filter [out, 1, 3, 3, in].
struct FilterPart {
  Span data;
  int64_t out_stride, tap_stride;
  int64_t outs, ins;

  FilterPart(const View& filter, int64_t first_out, int64_t outs, int64_t first_in, int64_t ins)
      : data(Span(filter) + (first_out * filter.stride(0) + first_in)),
        out_stride(filter.stride(0)),
        tap_stride(filter.stride(3)),
        outs(outs),
        ins(ins) {}

  HWY_INLINE Span at(int64_t out, int tap, int64_t in) const {
    return data + (out * out_stride + tap * tap_stride + in);
  }

  /// Asks for one point's share of it, into the outer caches. The hardware cannot foresee short rows that lie far
  /// apart.
  HWY_INLINE void prefetch(int point) const {
    const int64_t bytes = ins * size_of(data.dtype());
    for (int64_t out = point / kSquareTaps; out < outs; out += kSquarePoints / kSquareTaps) {
      const auto* row = static_cast<const char*>(at(out, point % kSquareTaps, 0).data());
      for (int64_t byte = 0; byte < bytes; byte += kLineFloats * sizeof(float)) __builtin_prefetch(row + byte, 0, 2);
    }
  }
};

/// A matrix for each point.
struct Matrices {
  float* data;
  int64_t stride;

  float* operator[](int point) const { return data + point * stride; }
};

/// sums = left right, at each point. `sums` and `right` are dense and `width` wide, and element (i, k) of `left` is at
/// i * kRowStride + k * kStep.
template <int kRowStride, int kStep>
struct Products {
  Matrices sums, left, right;
  int64_t rows, depth, width;
  bool accumulate = false;

  void run(const FilterPart& needed_next) const {
    for (int point = 0; point < kSquarePoints; ++point) {
      needed_next.prefetch(point);
      multiply<kPanelVectors>(point);
    }
  }

 private:
  template <int kVectors>
  HWY_NOINLINE void multiply(int point) const {
    if constexpr (kVectors > 1) {
      if (width < kVectors * kLanes) return multiply<kVectors - 1>(point);
    }
    constexpr int kAhead = 1024;
    const float* ahead = left[point] + kAhead;
    float* out = sums[point];
    for (int64_t row = 0; row < rows; row += kRows, out += kRows * kVectors * kLanes) {
      Floats sum[kRows * kVectors];
#pragma GCC unroll 24
      for (Floats& each : sum) each = 0.0F;
      const float *a = left[point] + row * kRowStride, *b = right[point];
      const float* const end = b + depth * kVectors * kLanes;
      do {
        __builtin_prefetch(ahead);
        Floats across[kVectors];
#pragma GCC unroll 3
        for (int j = 0; j < kVectors; ++j) across[j] = load(b + j * kLanes);
#pragma GCC unroll 24
        for (int n = 0; n < kRows * kVectors; ++n) {
          sum[n] = multiply_add(a[n / kVectors * kRowStride], across[n % kVectors], sum[n]);
        }
        ahead += kRows, a += kStep, b += kVectors * kLanes;
      } while (b != end);
      if (accumulate) {
#pragma GCC unroll 24
        for (int n = 0; n < kRows * kVectors; ++n) sum[n] += load(out + n * kLanes);
      }
#pragma GCC unroll 24
      for (int n = 0; n < kRows * kVectors; ++n) store(out + n * kLanes, sum[n]);
    }
  }
};

/// The threads of one convolution. Each starts on the same part of every job, whose operands it has just made.
struct Team {
  int size;

  /// Calls `body(item, member)` for each of `count` items.
  template <class Body>
  void share(int64_t count, const Body& body) const {
    constexpr int64_t kAmple = int64_t{1} << 20;
    parallel_for(count, size > 1 ? kAmple : 0, [&](int64_t begin, int64_t end) HWY_ATTR {
      const int member = size > 1 ? omp_get_thread_num() : 0;
      for (int64_t item = begin; item < end; ++item) body(item, member);
    });
  }
};

/// Channels cut into nearly equal panels, of which each of `threads` can have as many.
struct Panels {
  int64_t vectors, count;

  Panels(int64_t channels, int64_t threads)
      : vectors(channels / kLanes), count(std::min(vectors, round_up(ceil_div(vectors, kPanelVectors), threads))) {}

  int64_t first(int64_t panel) const { return vectors * panel / count * kLanes; }
  int64_t width(int64_t panel) const { return first(panel + 1) - first(panel); }
};

/// Convolves images of one shape. With `transposed`, it takes the filter's output channels in and its taps backwards,
/// as the data gradient does.
class ImageConvolution {
 public:
  ImageConvolution(const Context& context, Team team, const Dims& outputs, int64_t in_channels, bool transposed)
      : team_(team), transposed_(transposed), in_channels_(in_channels) {
    // The filter is transformed again for each block, so blocks are large where the cache and the threads allow.
    const int64_t tiles = Tiling(outputs).count;
    const bool large = tiles >= team.size * kMostTiles && kSquarePoints * kMostTiles * in_channels <= kSharedFloats;
    const int64_t blocks = ceil_div(tiles, large ? kMostTiles : kMostTiles / 2);
    rows_ = round_up(ceil_div(tiles, blocks), kRows);
    left_stride_ = point_stride(rows_ * kDepth);
    block_floats_ = ceil_div(in_channels, kDepth) * kSquarePoints * left_stride_;
    const int64_t to_occupy_all = ceil_div(team.size, ceil_div(outputs[4], kPanelWidth));
    blocks_at_once_ = std::min({blocks, int64_t{team.size}, std::max(to_occupy_all, kSharedFloats / block_floats_)});
    own_ = {context, team.size, kOwnFloats};
    left_ = context.scratch<float>(blocks_at_once_ * block_floats_);
  }

  void run(const ConvForward& call) const {
    const Tiling tiling(call.y.sizes);
    for (int64_t first = 0; first < tiling.count; first += blocks_at_once_ * rows_) {
      const int64_t tiles = std::min(blocks_at_once_ * rows_, tiling.count - first), blocks = ceil_div(tiles, rows_);
      team_.share(round_up(tiles, kRows), [&](int64_t tile, int64_t) HWY_ATTR {
        spread_tile(left_ + tile / rows_ * block_floats_ + tile % rows_ * kDepth,
                    {tiling, first + tile, call.x, call.geometry}, call.x);
      });
      const Panels panels(call.y.size(4), ceil_div(team_.size, blocks));
      team_.share(blocks * panels.count, [&](int64_t task, int64_t member) HWY_ATTR {
        const int64_t block = task / panels.count, panel = task % panels.count;
        const int64_t rows = std::min(rows_, tiles - block * rows_);
        const Matrices sums = multiply(own_[member], block, rows, call.filter, panels, panel);
        for (int64_t row = 0; row < rows; ++row) {
          gather_tile({call.y, call.epilogue}, {tiling, first + block * rows_ + row, call.y}, sums, row,
                      panels.first(panel), panels.width(panel), 2 * kOutputs * call.y.size(4));
        }
      });
    }
  }

 private:
  static constexpr int64_t kMostTiles = 128;                            ///< in a block
  static constexpr int kDepth = 64;                                     ///< input channels at a time
  static constexpr int64_t kSharedFloats = (10 << 20) / sizeof(float);  ///< of left operands, unless threads would idle
  static constexpr int64_t kRightStride = point_stride(kDepth * kPanelWidth);
  static constexpr int64_t kOwnFloats = kSquarePoints * (kRightStride + point_stride(kMostTiles * kPanelWidth));

  HWY_NOINLINE void spread_tile(float* to, const Patch<kOfInput>& patch, Span x) const {
    for (int64_t c = 0; c < in_channels_; c += kLanes) {
      patch.spread(to + c / kDepth * kSquarePoints * left_stride_ + c % kDepth, left_stride_, x + c, kChannelsAhead);
    }
  }

  HWY_NOINLINE static void gather_tile(const Destination y, const Patch<kOfOutput>& patch, Matrices sums, int64_t row,
                                       int64_t first, int64_t width, int64_t ahead) {
    for (int64_t c = 0; c < width; c += kLanes) {
      gather_square<kOfOutput>(sums.data + row * width + c, sums.stride, [&](int i, int j, Floats value) KINEMA_INLINE {
        if (patch.at(i, j) >= 0) y.write(patch.at(i, j), first + c, value, ahead);
      });
    }
  }

  /// to[point][in][out].
  HWY_NOINLINE static void spread_filter(float* to, const FilterPart part) {
    for (int64_t out = 0; out < part.outs; out += kLanes) {
      for (int64_t in = 0; in < part.ins; in += kLanes) {
        Floats taps[kSquareTaps][kLanes];
        for (int tap = 0; tap < kSquareTaps; ++tap) {
          Floats square[kLanes];
#pragma GCC unroll 16
          for (int i = 0; i < kLanes; ++i) square[i] = part.at(out + i, tap, in).load(0);
          transpose(square);
#pragma GCC unroll 16
          for (int i = 0; i < kLanes; ++i) taps[tap][i] = square[i];
        }
        const int64_t next = in + kLanes < part.ins ? kLanes : kLanes * part.out_stride - in;
        for (int lane = 0; lane < kLanes; ++lane) {
          spread_square<kOfFilter>(to + (in + lane) * part.outs + out, kRightStride, [&](int i, int j) KINEMA_INLINE {
            fetch(part.at(out + lane, i * kTaps + j, in) + next);
            return taps[i * kTaps + j][lane];
          });
        }
      }
    }
  }

  /// to[point][out][in].
  HWY_NOINLINE static void spread_filter_backwards(float* to, const FilterPart part) {
    for (int64_t out = 0; out < part.outs; ++out) {
      for (int64_t in = 0; in < part.ins; in += kLanes, to += kLanes) {
        spread_square<kOfFilter>(to, kRightStride, [&](int i, int j) KINEMA_INLINE {
          const Span tap = part.at(out, kSquareTaps - 1 - i * kTaps - j, in);
          fetch(tap + kRowsAhead * part.out_stride);
          return tap.load(0);
        });
      }
    }
  }

  /// One block's products with one panel of the filter.
  Matrices multiply(float* own, int64_t block, int64_t rows, const View& filter, const Panels& panels,
                    int64_t panel) const {
    const auto part = [&](int64_t which, int64_t c) HWY_ATTR {
      const int64_t first = panels.first(which), width = panels.width(which);
      const int64_t depth = std::min<int64_t>(kDepth, in_channels_ - c);
      return transposed_ ? FilterPart(filter, c, depth, first, width) : FilterPart(filter, first, width, c, depth);
    };
    const int64_t width = panels.width(panel);
    const Matrices right{own, kRightStride}, sums{right[kSquarePoints], point_stride(rows_ * width)};
    Matrices left{left_ + block * block_floats_, left_stride_};
    for (int64_t c = 0; c < in_channels_; c += kDepth, left.data = left[kSquarePoints]) {
      (transposed_ ? spread_filter_backwards : spread_filter)(right.data, part(panel, c));
      Products<kDepth, 1>{sums, left, right, rows, std::min<int64_t>(kDepth, in_channels_ - c), width, c > 0}.run(
          c + kDepth < in_channels_ ? part(panel, c + kDepth) : part((panel + 1) % panels.count, 0));
    }
    return sums;
  }

  Team team_;
  bool transposed_;
  int64_t in_channels_, rows_, left_stride_, block_floats_, blocks_at_once_;
  WorkerScratch<float> own_;
  float* left_;
};

/// The filter's gradient from images of one shape. The products' rows are output channels, their columns input
/// channels, and they sum over a block of tiles.
class ImageFilterGradient {
 public:
  ImageFilterGradient(const Context& context, Team team, const Dims& outputs) : team_(team) {
    const int64_t tiles = Tiling(outputs).count;
    depth_ = ceil_div(tiles, ceil_div(tiles, kMostTiles));
    left_stride_ = point_stride(depth_ * kLanes);
    right_stride_ = point_stride(depth_ * kPanelWidth);
    own_ = {context, team.size, kSquarePoints * (right_stride_ + kSumsStride)};
    left_ = context.scratch<float>(outputs[4] / kLanes * kSquarePoints * left_stride_);
  }

  void run(const ConvFilterGradient& call) const {
    const Tiling tiling(call.dy.sizes);
    const Panels panels(call.x.size(4), team_.size);
    const int64_t bands = call.dy.size(4) / kLanes, cuts = std::min(bands, ceil_div(team_.size, panels.count));
    for (int64_t first = 0; first < tiling.count; first += depth_) {
      const int64_t tiles = std::min(depth_, tiling.count - first);
      const Destination dfilter(call.dfilter, {.addend = call.accumulate || first > 0 ? call.dfilter : View()});
      team_.share(tiles, [&](int64_t tile, int64_t) HWY_ATTR {
        spread_upstream(left_ + tile * kLanes, {tiling, first + tile, call.dy}, call.dy, bands);
      });
      team_.share(panels.count * cuts, [&](int64_t task, int64_t member) HWY_ATTR {
        const int64_t in = panels.first(task / cuts), width = panels.width(task / cuts), cut = task % cuts;
        const Matrices right{own_[member], right_stride_}, sums{right[kSquarePoints], kSumsStride};
        for (int64_t tile = 0; tile < tiles; ++tile) {
          spread_input(right.data + tile * width, {tiling, first + tile, call.x, call.geometry}, Span(call.x) + in,
                       width, kOutputs * call.x.size(4));
        }
        for (int64_t band = bands * cut / cuts; band < bands * (cut + 1) / cuts; ++band) {
          const Matrices left{left_ + band * kSquarePoints * left_stride_, left_stride_};
          const FilterPart part(call.dfilter, band * kLanes, kLanes, in, width);
          Products<1, kLanes>{sums, left, right, kLanes, tiles, width}.run(part);
          gather_filter(dfilter, band * kLanes * part.out_stride + in, part, sums.data);
        }
      });
    }
  }

 private:
  static constexpr int64_t kMostTiles = 128;
  static constexpr int64_t kSumsStride = point_stride(kLanes * kPanelWidth);

  /// to[band of channels][point][tile][channel].
  HWY_NOINLINE void spread_upstream(float* to, const Patch<kOfOutput>& patch, Span dy, int64_t bands) const {
    for (int64_t band = 0; band < bands; ++band) {
      patch.spread(to + band * kSquarePoints * left_stride_, left_stride_, dy + band * kLanes, kChannelsAhead);
    }
  }

  HWY_NOINLINE void spread_input(float* to, const Patch<kOfInput>& patch, Span x, int64_t width, int64_t ahead) const {
    for (int64_t c = 0; c < width; c += kLanes) patch.spread(to + c, right_stride_, x + c, ahead);
  }

  HWY_NOINLINE static void gather_filter(const Destination dfilter, int64_t start, const FilterPart part,
                                         const float* sums) {
    for (int64_t out = 0; out < part.outs; ++out, start += part.out_stride) {
      for (int64_t in = 0; in < part.ins; in += kLanes, sums += kLanes) {
        gather_square<kOfFilter>(sums, kSumsStride, [&](int i, int j, Floats value) KINEMA_INLINE {
          dfilter.write(start + (i * kTaps + j) * part.tap_stride, in, value, kRowsAhead * part.out_stride);
        });
      }
    }
  }

  Team team_;
  int64_t depth_, left_stride_, right_stride_;
  WorkerScratch<float> own_;
  float* left_;
};

}  // namespace kinema::kernels::cpu::winograd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
