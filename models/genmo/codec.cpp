#include "models/genmo/codec.h"

#include "engine/ops/ops.h"
#include "models/genmo/statistics.h"
#include "models/geometry/tensors.h"

namespace kinema::genmo {

using geometry::small_product;

Tensor change_to_next(const Tensor& values) {
  const int64_t steps = values.size(1) - 1;
  if (steps == 0) return zeros_like(values);
  const Tensor change = values.narrow(1, 1, steps) - values.narrow(1, 0, steps);
  return cat({change, change.narrow(1, steps - 1, 1)}, 1);
}

Tensor contacts_of(const Tensor& joints, double speed) {
  constexpr double kFrameTime = 0.033;
  std::vector<Tensor> chosen;
  for (const int64_t joint : kContactJoints) chosen.push_back(joints.select(2, joint));
  return (sqrt(sum_of_squares(change_to_next(stack(chosen, 2)), {-1})) / kFrameTime < speed).to(DType::f32);
}

Codec::Codec(const Compat& compat, Device device)
    : transposes_(compat.local_vel_transpose),
      mean_(constant(kMotionMean, device)),
      deviation_(clamp(constant(kMotionDeviation, device), compat.clip_std ? 1 : 0, INFINITY)) {}

Tensor Codec::encode(const Tensor& rotations, const Tensor& betas, const Tensor& to_gravity_view,
                     const Tensor& world_orientation, const Tensor& world_translation) const {
  const auto two_rows = [](const Tensor& matrices) { return matrices.narrow(-2, 0, 2).flatten(2); };
  const Tensor root = rotations.select(2, 0);
  const Tensor velocity = small_product(transposes_ ? world_orientation.transpose(-1, -2) : world_orientation,
                                        change_to_next(world_translation).unsqueeze(-1));
  const Tensor plain = cat({two_rows(rotations.narrow(2, 1, kBodyJoints - 1)), betas, two_rows(root),
                            two_rows(small_product(to_gravity_view.to(DType::f32), root)), velocity.squeeze(-1)},
                           -1);
  return (plain - mean_) / deviation_;
}

Tensor Codec::restore(const Tensor& encoded) const { return encoded * deviation_ + mean_; }

Decoded Codec::decode(const Tensor& encoded) const {
  const Tensor plain = restore(encoded).to(Device::cpu());
  const auto rotations = [&](int64_t start, int64_t end) {
    return axis_angles_of(rotations_in_6d(plain.narrow(1, start, end - start)), plain.size(0));
  };
  return {rotations(0, kBetasAt), plain.narrow(1, kBetasAt, kSmplxBetas), rotations(kOrientAt, kGravityOrientAt),
          rotations(kGravityOrientAt, kVelocityAt), plain.narrow(1, kVelocityAt, 3)};
}

}  // namespace kinema::genmo
