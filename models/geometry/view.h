// What a camera sees of points, and of the square box around a person.
#pragma once

#include "engine/core/tensor.h"

namespace kinema::geometry {

/// Coordinates [..., points], kept apart so that the arithmetic on them runs over whole vectors.
struct Planes {
  /// From [..., points, 3].
  static Planes of(const Tensor& points);

  Tensor x, y, z;
};

/// Each is [batch, frames, 1], in pixels.
struct Box {
  /// From "bbx_xys" [batch, frames, 3].
  static Box of(const Tensor& centre_and_side);
  /// The smallest that holds these pixels in an upright 3 : 4 part of it.
  static Box around(const Planes& pixels);
  Tensor packed() const;

  Tensor x, y, side;
};

class Lens {
 public:
  /// From "K_fullimg" [batch, frames, 3, 3].
  explicit Lens(const Tensor& intrinsics) : k_(intrinsics.to(DType::f32).flatten(-2)) {}

  /// To pixels. The depth stays.
  Planes project(const Planes& points) const;

  /// The condition "f_cliffcam": where the box is, in focal lengths (Li et al., "CLIFF", 2022).
  Tensor describe(const Box& box) const;
  /// From a scale and an offset within the box to a translation in the camera's frame, and back. All are [..., 3].
  Tensor translation(const Tensor& crop_camera, const Box& box) const;
  Tensor crop_camera(const Tensor& translation, const Box& box) const;

 private:
  Tensor entry(int row, int column) const { return k_.narrow(-1, 3 * row + column, 1); }

  Tensor k_;
};

struct BoxedPoints {
  Tensor points;  ///< [..., points, 2]: from -1 to 1 within the box
  Tensor inside;  ///< [..., points]: 1 or 0
};

BoxedPoints in_box(const Planes& pixels, const Box& box);

/// Masks are f32 here, so that a product is "and".
inline Tensor flag(const Tensor& condition) { return condition.to(DType::f32); }

}  // namespace kinema::geometry
