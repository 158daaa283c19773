// Metrics and geometry.
#include "engine/autograd/autograd.h"
#include "models/geometry/body_model.h"
#include "models/geometry/mesh.h"
#include "models/geometry/tensors.h"
#include "models/metrics/frechet.h"
#include "models/metrics/image.h"
#include "models/metrics/pose.h"
#include "python/bindings/bindings.h"

namespace kinema::python {

namespace {

using namespace geometry;

/// The leading axes of x, whose last are `each`.
Dims leading(const char* op, const Tensor& x, const Dims& each) {
  const int count = x.rank() - each.size();
  require(count >= 0 && x.shape().slice(count, x.rank()) == each && is_floating(x.dtype()), op,
          ": expected floats whose last axes are ", each, ", got ", x);
  return x.shape().slice(0, count);
}

/// `function` of each group of numbers, on the host.
template <class From, class To>
Tensor one_by_one(const char* op, const Tensor& x, const Dims& each, To (*function)(const From&)) {
  require(!x.requires_grad() || !grad_enabled(), op, " has no gradient. Use detach() first");
  Dims shape = leading(op, x, each);
  shape.push_back(sizeof(To) / sizeof(double));
  std::vector<To> results;
  for (const From& value : unpack<From>(x)) results.push_back(function(value));
  return pack(results, shape).to(x.device());
}

Tensor pose_generic_body(const Tensor& root, const Tensor& rotations, const std::vector<double>& betas) {
  const Dims frames = leading("pose_body", root, {7});
  require(frames.size() == 1 && rotations.shape() == Dims{frames[0], kBodyJoints - 1, 4},
          "pose_body: expected a root [frames, 7] and quaternions [frames, 21, 4], got ", root, " and ", rotations);
  const Skeleton skeleton = generic_body().skeleton(betas);
  const std::vector<Quat> turns = unpack<Quat>(rotations);
  std::vector<Pose> joints;
  for (size_t first = 0; const Pose& pose : unpack<Pose>(root)) {
    for (const Pose& joint : skeleton.pose(pose, std::span(turns).subspan(first, kBodyJoints - 1)))
      joints.push_back(joint);
    first += kBodyJoints - 1;
  }
  return pack(joints, {frames[0], kBodyJoints, 7});
}

void bind_geometry(nb::module_& m) {
  const Table<Tensor(const Tensor&)> conversions{
      {"quaternions_to_matrices",
       [](const Tensor& q) { return leading("quaternion_to_matrix", q, {4}), quaternions_to_matrices(q); }},
      {"axis_angles_to_matrices",
       [](const Tensor& v) { return leading("axis_angle_to_matrix", v, {3}), rotation_from_axis_angle(v); }},
      {"matrices_to_quaternions",
       [](const Tensor& r) {
         return one_by_one("matrix_to_quaternion", r, {3, 3}, to_quaternion);
       }},
      {"quaternions_to_axis_angles",
       [](const Tensor& q) { return one_by_one("quaternion_to_axis_angle", q, {4}, to_axis_angle); }},
      {"axis_angles_to_quaternions",
       [](const Tensor& v) { return one_by_one("axis_angle_to_quaternion", v, {3}, from_axis_angle); }}};
  for (const auto& [name, convert] : conversions) m.def(name, convert, kUnlocked);
  m.def("pose_generic_body", pose_generic_body, kUnlocked);
}

}  // namespace

void bind_measures(nb::module_& m) {
  m.def(
      "to_bytes", [](const Tensor& pixels) { return to_bytes(pixels); }, kUnlocked);
  m.def("psnr", psnr, kUnlocked);
  m.def(
      "ssim", [](const Tensor& a, const Tensor& b) { return ssim(a, b); }, kUnlocked);
  m.def("frechet_distance", frechet_distance, kUnlocked);
  m.def("mpjpe", nb::overload_cast<const Tensor&, const Tensor&>(mpjpe), kUnlocked);
  m.def("procrustes_aligned", procrustes_aligned, kUnlocked);
  bind_geometry(m);
}

}  // namespace kinema::python
