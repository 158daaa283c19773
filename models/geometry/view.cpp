#include "models/geometry/view.h"

#include <cmath>

#include "engine/ops/ops.h"

namespace kinema::geometry {
namespace {

Tensor part(const Tensor& x, int index) { return x.narrow(-1, index, 1).to(DType::f32); }

}  // namespace

Planes Planes::of(const Tensor& points) {
  const Tensor planes = points.to(DType::f32).movedim(-1, 0).contiguous();
  return {planes[0], planes[1], planes[2]};
}

Box Box::of(const Tensor& centre_and_side) {
  return {part(centre_and_side, 0), part(centre_and_side, 1), part(centre_and_side, 2)};
}

Box Box::around(const Planes& pixels) {
  const Tensor left = amin(pixels.x, {-1}, true), right = amax(pixels.x, {-1}, true);
  const Tensor top = amin(pixels.y, {-1}, true), bottom = amax(pixels.y, {-1}, true);
  const Tensor by_width = (right - left) / 0.75, height = bottom - top;
  return {(left + right) / 2, (top + bottom) / 2, where(by_width > height, by_width, height)};
}

Tensor Box::packed() const { return cat({x, y, side}, -1); }

Planes Lens::project(const Planes& p) const {
  const Tensor depth = clamp(p.z, 1e-6, INFINITY);
  const auto pixel = [&](int row) { return (p.x * entry(row, 0) + p.y * entry(row, 1) + p.z * entry(row, 2)) / depth; };
  return {pixel(0), pixel(1), p.z};
}

Tensor Lens::describe(const Box& box) const {
  return Box{box.x - entry(0, 2), box.y - entry(1, 2), box.side}.packed() / entry(0, 0);
}

Tensor Lens::translation(const Tensor& crop_camera, const Box& box) const {
  const Tensor per_pixel = 2 / (part(crop_camera, 0) * box.side + 1e-9);
  return cat({part(crop_camera, 1) + (box.x - entry(0, 2)) * per_pixel,
              part(crop_camera, 2) + (box.y - entry(1, 2)) * per_pixel, entry(0, 0) * per_pixel},
             -1);
}

Tensor Lens::crop_camera(const Tensor& translation, const Box& box) const {
  const Tensor per_pixel = part(translation, 2) / entry(0, 0);
  return cat({2 / (per_pixel * box.side), part(translation, 0) - (box.x - entry(0, 2)) * per_pixel,
              part(translation, 1) - (box.y - entry(1, 2)) * per_pixel},
             -1);
}

BoxedPoints in_box(const Planes& pixels, const Box& box) {
  const auto within = [&](const Tensor& place, const Tensor& centre) {
    return flag(place >= centre - box.side / 2) * flag(place <= centre + box.side / 2);
  };
  const Tensor half = clamp(box.side, 0.01, INFINITY) / 2;
  return {stack({(pixels.x - box.x) / half, (pixels.y - box.y) / half}, -1),
          within(pixels.x, box.x) * within(pixels.y, box.y)};
}

}  // namespace kinema::geometry
