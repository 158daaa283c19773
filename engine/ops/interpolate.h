// Reading [batch, channels, ...] between its positions.
#pragma once

#include "engine/ops/rearrange.h"

namespace kinema {

/// `nearest` rounds down, as PyTorch's does, and `nearest_exact` takes the nearest centre.
enum class Interpolation { nearest, nearest_exact, linear, cubic };

struct ResizeOptions {
  Interpolation mode = Interpolation::nearest;
  bool align_corners = false;
  std::vector<double> steps;  ///< between outputs, in inputs; the ratios of the sizes unless given
  bool antialias = false;     ///< a linear or cubic filter widens as the axis shrinks, as Pillow's does
};

/// Resizes every axis after the channels.
Tensor interpolate(const Tensor& x, const Dims& sizes, const ResizeOptions& options = {});

struct GridOptions {
  Interpolation mode = Interpolation::linear;  ///< `nearest` rounds to the nearest
  Border border = Border::constant;            ///< zeros, `replicate` or `reflect`
  bool align_corners = false;
};

/// x at the points `grid` [batch, ..., axes], whose coordinates run from -1 to 1 and name the last axis first.
Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridOptions& options = {});

/// The grid [batch, sizes..., axes] that the maps [batch, axes, axes + 1] make of an even one.
Tensor affine_grid(const Tensor& maps, const Dims& sizes, bool align_corners);

/// out[c, r y + i, r x + j] = x[(c r + i) r + j, y, x] on the last three axes, for the factor r, and the inverse.
Tensor channels_to_pixels(const Tensor& x, int64_t factor);
Tensor pixels_to_channels(const Tensor& x, int64_t factor);

}  // namespace kinema
