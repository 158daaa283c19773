// A 3x3x3 filter is transformed along the depth here, which leaves a convolution of images at each of six points.
#include "kernels/conv/cpu_winograd.h"

#include <span>

#include "kernels/common/onednn.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/cpu_winograd.cpp"
#include <hwy/foreach_target.h>

#include "kernels/conv/cpu_winograd_images.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::winograd::HWY_NAMESPACE {
namespace {

/// A run of slabs, which are tiles along the depth: four frames of output, or one output channel's three of filter.
struct Slabs {
  int64_t per_item, first, count;

  int64_t item(int64_t slab) const { return (first + slab) / per_item; }
  int64_t frame(int64_t slab) const { return (first + slab) % per_item * kOutputs; }
  /// One image for each slab of `volume`.
  Dims images(const View& volume) const { return volume.sizes.with(0, count).with(1, 1); }
};

/// A weighted sum of up to four arrays, which is as many as a row of any matrix has.
struct Blend {
  static constexpr int kMost = 4;
  const void* arrays[kMost] = {};
  float weights[kMost] = {};
  int count = 0;

  void add(float weight, const void* array) {
    if (weight != 0) arrays[count] = array, weights[count++] = weight;
  }

  template <int kTerms = kMost>
  void write(float* to, DType dtype, int64_t length) const {
    if constexpr (kTerms > 0) {
      if (count < kTerms) return write<kTerms - 1>(to, dtype, length);
    }
    const Blend own = *this;
    for_each_vector(length / kLanes * kLanes, dtype == DType::bf16, [&](int64_t i, int) KINEMA_INLINE {
      Floats sum = 0.0F;
#pragma GCC unroll 4
      for (int term = 0; term < kTerms; ++term) {
        const Span array(own.arrays[term], dtype);
        array.prefetch(i);
        sum = multiply_add(array.load(i), own.weights[term], sum);
      }
      store(to + i, sum);
    });
  }
};

/// The images that the slabs of `volume` have at one point, whose row of a matrix is `weights`.
View spread_depth(float* to, const View& volume, const Slabs& slabs, std::span<const float> weights, int padding = 0,
                  bool backwards = false) {
  const int64_t height = volume.size(2), length = volume.stride(2), frames = std::ssize(weights);
  parallel_for(slabs.count * height, frames * length, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t line = begin; line < end; ++line) {
      const int64_t slab = line / height, start = slabs.item(slab) * volume.stride(0) + line % height * length;
      Blend blend;
      for (int64_t i = 0; i < frames; ++i) {
        const int64_t frame = slabs.frame(slab) + (backwards ? frames - 1 - i : i) - padding;
        if (frame >= 0 && frame < volume.size(1))
          blend.add(weights[i], address(volume, start + frame * volume.stride(1)));
      }
      blend.write(to + line * length, volume.dtype, length);
    }
  });
  return dense_view(to, DType::f32, slabs.images(volume));
}

/// The slabs of `volume`, from their images at every point.
template <const auto& kMatrix>
void gather_depth(const View& volume, const Epilogue& epilogue, const Slabs& slabs, Matrices points) {
  const int64_t pixels = volume.size(2) * volume.size(3), channels = volume.size(4);
  parallel_for(slabs.count * pixels, 2 * kPoints * channels, [&](int64_t begin, int64_t end) HWY_ATTR {
    const Destination to(volume, epilogue);
    const int64_t frame_stride = volume.stride(1);
    for (int64_t pixel = begin; pixel < end; ++pixel) {
      const int64_t slab = pixel / pixels, frames = volume.size(1) - slabs.frame(slab);
      const int64_t start =
          slabs.item(slab) * volume.stride(0) + slabs.frame(slab) * frame_stride + pixel % pixels * channels;
      for (int64_t c = 0; c < channels; c += kLanes) {
        Floats values[kPoints], out[kSide<kMatrix>];
#pragma GCC unroll 6
        for (int point = 0; point < kPoints; ++point) values[point] = load(points[point] + pixel * channels + c);
        gather<kMatrix>(values, out);
#pragma GCC unroll 4
        for (int i = 0; i < kSide<kMatrix>; ++i) {
          if (i < frames) to.write(start + i * frame_stride, c, out[i], channels);
        }
      }
    }
  });
}

/// The first run of the slabs of `y`: enough of them to keep the team busy.
Slabs first_slabs(const View& y, Team team) {
  constexpr int64_t kTilesEach = 64;
  const int64_t per_item = ceil_div(y.size(1), kOutputs), tiles = Tiling(y.sizes.with(0, 1).with(1, 1)).count;
  const int64_t all = y.size(0) * per_item, wanted = ceil_div(std::max(team.size, 2) * kTilesEach, tiles);
  return {per_item, 0, ceil_div(all, ceil_div(all, wanted))};
}

void advance(Slabs& slabs, const View& y) {
  slabs.first += slabs.count;
  slabs.count = std::min(slabs.count, y.size(0) * slabs.per_item - slabs.first);
}

float* room(const Context& context, const Dims& sizes) { return context.scratch<float>(sizes.product()); }

Matrices room_for_points(const Context& context, const Dims& sizes) {
  const int64_t stride = point_stride(sizes.product());
  return {context.scratch<float>(kPoints * stride), stride};
}

void convolve(const Context& context, const ConvForward& call, bool transposed) {
  const Team team{threads_for(work_of_flops(call.flops()))};
  if (call.filter.size(1) == 1)
    return ImageConvolution(context, team, call.y.sizes, call.x.size(4), transposed).run(call);

  const Slabs taps{1, 0, call.filter.size(0)};
  Slabs slabs = first_slabs(call.y, team);
  const ImageConvolution images(context, team, slabs.images(call.y), call.x.size(4), transposed);
  float *const x = room(context, slabs.images(call.x)), *const filter = room(context, taps.images(call.filter));
  const Matrices y = room_for_points(context, slabs.images(call.y));
  for (; slabs.count > 0; advance(slabs, call.y)) {
    for (int point = 0; point < kPoints; ++point) {
      images.run({dense_view(y[point], DType::f32, slabs.images(call.y)),
                  spread_depth(x, call.x, slabs, kOfInput[point], call.geometry.padding[0]),
                  spread_depth(filter, call.filter, taps, kOfFilter[point], 0, transposed), call.geometry});
    }
    gather_depth<kOfOutput>(call.y, call.epilogue, slabs, y);
  }
}

void filter_gradient(const Context& context, const ConvFilterGradient& call) {
  const Team team{threads_for(work_of_flops(call.flops()))};
  if (call.dfilter.size(1) == 1) return ImageFilterGradient(context, team, call.dy.sizes).run(call);

  const Slabs taps{1, 0, call.dfilter.size(0)};
  Slabs slabs = first_slabs(call.dy, team);
  const ImageFilterGradient images(context, team, slabs.images(call.dy));
  float *const x = room(context, slabs.images(call.x)), *const dy = room(context, slabs.images(call.dy));
  const Matrices dfilter = room_for_points(context, taps.images(call.dfilter));
  for (; slabs.count > 0; advance(slabs, call.dy)) {
    for (int point = 0; point < kPoints; ++point) {
      images.run({dense_view(dfilter[point], DType::f32, taps.images(call.dfilter)),
                  spread_depth(x, call.x, slabs, kOfInput[point], call.geometry.padding[0]),
                  spread_depth(dy, call.dy, slabs, kOfOutput[point]), call.geometry, slabs.first > 0});
    }
  }
  gather_depth<kOfFilter>(call.dfilter, {.addend = call.accumulate ? call.dfilter : View()}, taps, dfilter);
}

}  // namespace
}  // namespace kinema::kernels::cpu::winograd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kinema::kernels::cpu::winograd {

HWY_EXPORT(convolve);
HWY_EXPORT(filter_gradient);

bool suits(const View& x, const View& y, const View& filter, const ConvGeometry& geometry) {
  constexpr int64_t kWidestVector = 16;
  const int64_t in = x.size(4), out = y.size(4);
  const bool flat = filter.size(1) == 1 && x.size(1) == y.size(1) && geometry.padding[0] == 0;
  const bool square = filter.size(2) == 3 && filter.size(3) == 3 && filter.stride(2) == 3 * in;
  if (!square || !(flat || filter.size(1) == 3) || geometry.stride != std::array{1, 1, 1}) return false;
  if (in % kWidestVector != 0 || out % kWidestVector != 0) return false;
  if (x.dtype == DType::bf16 && onednn::has_amx()) return false;

  // Times, in f32 multiplications for each pair of channels. Transforming a channel costs about as much as
  // multiplying it by kTransform others.
  constexpr double kTransform = 24;
  double direct = 1, ours = 1 + kTransform / static_cast<double>(in) + kTransform / static_cast<double>(out);
  for (int axis = flat ? 2 : 1; axis <= 3; ++axis) {
    direct *= static_cast<double>(3 * y.size(axis));
    ours *= static_cast<double>(6 * ceil_div(y.size(axis), 4));
  }
  return ours < (x.dtype == DType::bf16 && onednn::has_bf16() ? direct / 2 : direct);
}

void run(const Context& context, const ConvForward& call) { HWY_DYNAMIC_DISPATCH(convolve)(context, call, false); }

void run(const Context& context, const ConvDataGradient& call) {
  ConvGeometry mirrored;
  for (int axis = 0; axis < 3; ++axis) {
    mirrored.padding[axis] = static_cast<int>(call.filter.size(axis + 1)) - 1 - call.geometry.padding[axis];
  }
  HWY_DYNAMIC_DISPATCH(convolve)(context, {call.dx, call.dy, call.filter, mirrored, call.epilogue}, true);
}

void run(const Context& context, const ConvFilterGradient& call) {
  HWY_DYNAMIC_DISPATCH(filter_gradient)(context, call);
}

}  // namespace kinema::kernels::cpu::winograd
#endif
