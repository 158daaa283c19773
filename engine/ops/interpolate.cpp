#include "engine/ops/interpolate.h"

#include "engine/core/launch.h"
#include "engine/ops/conv.h"
#include "engine/ops/index.h"
#include "engine/ops/math.h"
#include "engine/ops/matmul.h"
#include "engine/ops/one_pass.h"
#include "engine/ops/order.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/reduce.h"
#include "engine/ops/shuffle.h"
#include "engine/ops/wide.h"

namespace kinema {
namespace {

bool suits_image_kernels(const Tensor& x) {
  return x.rank() == 4 && x.numel() > 0 && (x.dtype() == DType::f32 || is_half(x.dtype()));
}

/// Keys' kernel, up to a distance of 2. PyTorch's `a` is -0.75, and Pillow's -0.5.
Tensor cubic_weight(const Tensor& distance, double a = -0.75) {
  const Tensor d = abs(distance);
  return where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a);
}

/// By a matrix, since a window may have any width.
Tensor antialiased_axis(const Tensor& x, int axis, int64_t length, double step, const ResizeOptions& options) {
  const auto last = static_cast<double>(x.size(axis) - 1);
  if (options.align_corners) step = length > 1 ? last / static_cast<double>(length - 1) : 0;
  const auto centres = [&](int64_t count) { return iota(count, x.device()).to(DType::f64) + 0.5; };
  const Tensor distances = abs(centres(x.size(axis)).unsqueeze(1) - centres(length) * step) / std::max(step, 1.0);
  const Tensor weights =
      options.mode == Interpolation::linear ? 1 - clamp(distances, 0, 1) : cubic_weight(clamp(distances, 0, 2), -0.5);
  const PrecisionScope exact(Precision::fp32);
  return matmul(x.movedim(axis, -1), (weights / sum(weights, {0})).to(x.dtype())).movedim(-1, axis);
}

Tensor resized_axis(const Tensor& x, int axis, int64_t length, double step, const ResizeOptions& options) {
  const auto last = static_cast<double>(x.size(axis) - 1);
  const auto at = [&](const Tensor& places) { return index_select(x, axis, clamp(places, 0, last).to(DType::i64)); };
  const auto spread = [&](const Tensor& weights) { return along(weights.to(x.dtype()), axis, x.rank()); };
  const Tensor numbers = iota(length, x.device());
  // PyTorch finds the nearest source in f32, which decides some ties.
  if (options.mode == Interpolation::nearest) return at(numbers.to(DType::f32) * step);
  if (options.mode == Interpolation::nearest_exact) return at((numbers.to(DType::f32) + 0.5) * step);

  const Tensor outputs = numbers.to(DType::f64);
  const Tensor centres = options.align_corners
                             ? outputs * (last / static_cast<double>(std::max<int64_t>(length - 1, 1)))
                             : (outputs + 0.5) * step - 0.5;
  const Tensor below = floor(centres), fraction = centres - below;
  if (options.mode == Interpolation::linear) return lerp(at(below), at(below + 1), spread(fraction));
  Tensor y = at(below) * spread(cubic_weight(fraction));
  for (const int tap : {-1, 1, 2}) y = y + at(below + tap) * spread(cubic_weight(fraction - tap));
  return y;
}

/// What `resized_axis` does, for any mode but the cubic one.
ImageFilter filter_for(int64_t from, int64_t to, double step, const ResizeOptions& options) {
  using Kind = ImageFilter::Kind;
  if (options.mode != Interpolation::linear)
    return {Kind::nearest, step, options.mode == Interpolation::nearest ? 0 : 0.5};
  if (!options.align_corners) return {Kind::linear, step, (step - 1) / 2};
  return {Kind::linear, static_cast<double>(from - 1) / static_cast<double>(std::max<int64_t>(to - 1, 1))};
}

/// A position along an axis, folded or clamped into it unless the border is zeros.
Tensor brought_inside(Tensor position, int64_t length, const GridOptions& options) {
  const auto last = static_cast<double>(length - 1);
  const double low = options.align_corners ? 0 : -0.5, span = last - 2 * low;
  if (options.border == Border::reflect && span > 0)
    position = low + span - abs(remainder(position - low, 2 * span) - span);
  return options.border == Border::constant ? position : hardtanh(position, 0, last);
}

struct Tap {
  Tensor place, weight;
};

/// What a coordinate in [-1, 1] reads of an axis.
std::vector<Tap> taps_at(const Tensor& coordinate, int64_t length, const GridOptions& options) {
  const double low = options.align_corners ? 0 : -0.5, span = static_cast<double>(length - 1) - 2 * low;
  Tensor position = (coordinate + 1) * (span / 2) + low;
  if (options.mode != Interpolation::cubic) position = brought_inside(position, length, options);
  const Tensor below = floor(position.detach()), fraction = position - below;
  if (options.mode == Interpolation::linear) return {{below, 1 - fraction}, {below + 1, fraction}};
  if (options.mode != Interpolation::cubic) return {{round(position.detach()), 0 * fraction + 1}};
  std::vector<Tap> taps;
  const Tensor exact = fraction.to(DType::f64);  // the four gradients nearly cancel
  for (const int i : {-1, 0, 1, 2})
    taps.push_back({brought_inside(below + i, length, options), cubic_weight(exact - i).to(fraction.dtype())});
  return taps;
}

}  // namespace

Tensor interpolate(const Tensor& x, const Dims& sizes, const ResizeOptions& options) {
  require(x.rank() > 2 && sizes.size() == x.rank() - 2 &&
              (options.steps.empty() || std::ssize(options.steps) == sizes.size()),
          "interpolate: the sizes ", sizes, " do not fit ", x);
  std::vector<double> ratios;
  for (int i = 0; i < sizes.size(); ++i) {
    require(sizes[i] > 0 && x.size(i + 2) > 0, "interpolate: cannot resize ", x, " to ", sizes);
    ratios.push_back(static_cast<double>(x.size(i + 2)) / static_cast<double>(sizes[i]));
  }
  const std::vector<double>& steps = options.steps.empty() ? ratios : options.steps;
  const bool blends = options.mode == Interpolation::linear || options.mode == Interpolation::cubic;
  const bool filters = blends && options.antialias;
  if (has_one_pass_over_images(x) && !filters && options.mode != Interpolation::cubic) {
    return filter_images(
        "interpolate", x, sizes,
        {filter_for(x.size(2), sizes[0], steps[0], options), filter_for(x.size(3), sizes[1], steps[1], options)});
  }
  if (steps == ratios && !filters && suits_image_kernels(x)) {
    if (!blends && ratios == std::vector{0.5, 0.5}) return upsample_nearest(x);
    if (options.mode == Interpolation::linear && !options.align_corners)
      return resize_bilinear(wide_real(x), sizes[0], sizes[1]).to(x.dtype());
  }
  // With the channels last, whole pixels move at a time.
  Tensor y = (blends ? wide_real(x) : x).movedim(1, -1);
  for (int i = sizes.size() - 1; i >= 0; --i)
    y = (filters ? antialiased_axis : resized_axis)(y, i + 1, sizes[i], steps[i], options);
  return y.movedim(-1, 1).to(x.dtype());
}

Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridOptions& options) {
  const int axes = x.rank() - 2;
  require(axes > 0 && grid.rank() == x.rank() && grid.size(0) == x.size(0) && grid.size(-1) == axes &&
              x.shape().slice(2, x.rank()).product() > 0 && options.border != Border::circular,
          "grid_sample: expected x [batch, channels, ...] and a grid [batch, ..., axes], got ", x, " and ", grid);
  const Tensor table = wide_real(x).movedim(1, -1).flatten(1, axes).contiguous(),
               points = wide_real(grid).flatten(1, axes);
  const auto as_images = [&](const Tensor& y) {
    return y.reshape(grid.shape().with(-1, x.size(1))).movedim(-1, 1).to(real_type(x.dtype()));
  };

  if (has_one_pass(table) && has_one_pass(points) && axes == 2 && options.mode == Interpolation::linear &&
      options.border == Border::constant && !table.requires_grad() && !points.requires_grad()) {
    const Tensor out = empty(points.shape().with(-1, x.size(1)), DType::f32, x.device()), dense = points.contiguous();
    launch(x.device(), kernels::SampleImages{out, table.viewed_as({x.size(0), x.size(2), x.size(3), x.size(1)}), dense,
                                             options.align_corners});
    return as_images(out);
  }

  std::vector<Tap> corners{{zeros({}, DType::i64, x.device()), ones({}, table.dtype(), x.device())}};
  for (int i = 0; i < axes; ++i) {
    const int64_t length = x.size(i + 2);
    std::vector<Tap> finer;
    for (const Tap& tap : taps_at(points.select(-1, axes - 1 - i), length, options)) {
      const Tensor is_inside = (tap.place >= 0) * (tap.place < length);
      const Tensor place = where(is_inside, tap.place, 0).to(DType::i64), weight = where(is_inside, tap.weight, 0);
      for (const Tap& corner : corners) finer.push_back({corner.place * length + place, corner.weight * weight});
    }
    corners = std::move(finer);
  }
  Tensor y;
  for (const Tap& corner : corners) {
    const Tensor term = gather_rows(table, corner.place) * corner.weight.unsqueeze(-1);
    y = y.defined() ? y + term : term;
  }
  return as_images(y);
}

Tensor affine_grid(const Tensor& maps, const Dims& sizes, bool align_corners) {
  const int axes = sizes.size();
  require(axes > 0 && maps.rank() == 3 && maps.size(1) == axes && maps.size(2) == axes + 1, "affine_grid: the maps ",
          maps, " do not fit the sizes ", sizes);
  std::vector<Tensor> coordinates;
  for (int i = axes - 1; i >= 0; --i) {
    const int64_t n = sizes[i], span = std::max<int64_t>(align_corners ? n - 1 : n, 1);
    const Tensor line = (2 * iota(n, maps.device()).to(DType::f64) - (n - 1)) / span;
    coordinates.push_back(along(line.to(maps.dtype()), i, axes).expand(sizes));
  }
  const Tensor turned = matmul(stack(coordinates, -1).flatten(0, -2), maps.narrow(2, 0, axes).transpose(1, 2));
  return (turned + maps.select(2, axes).unsqueeze(1)).unflatten(1, sizes);
}

Tensor channels_to_pixels(const Tensor& x, int64_t factor) {
  require(x.rank() >= 3 && factor > 0 && factor < 1 << 30 && x.size(-3) % (factor * factor) == 0,
          "pixel_shuffle: ", factor, " does not fit ", x);
  if (factor == 2 && suits_image_kernels(x)) return pixel_shuffle(x);
  const Tensor blocks = x.unflatten(-3, {x.size(-3) / (factor * factor), factor, factor});
  return blocks.movedim(-3, -1).movedim(-4, -3).flatten(-4, -3).flatten(-2);
}

Tensor pixels_to_channels(const Tensor& x, int64_t factor) {
  require(x.rank() >= 3 && factor > 0 && x.size(-2) % factor == 0 && x.size(-1) % factor == 0,
          "pixel_unshuffle: ", factor, " does not fit ", x);
  if (factor == 2 && suits_image_kernels(x)) return pixel_unshuffle(x);
  const Tensor blocks = x.unflatten(-2, {x.size(-2) / factor, factor}).unflatten(-1, {x.size(-1) / factor, factor});
  return blocks.movedim(-3, -4).movedim(-1, -3).flatten(-5, -3);
}

}  // namespace kinema
