// The 151 numbers that stand for a frame of motion.
#pragma once

#include "models/genmo/config.h"
#include "models/geometry/body_params.h"

namespace kinema::genmo {

/// One sequence, on the host. Rotations are axis-angle.
struct Decoded {
  Tensor body_pose, betas, global_orient, global_orient_gv, local_transl_vel;
};

class Codec {
 public:
  Codec(const Compat& compat, Device device);

  /// `rotations` are those of the body in the camera's frame. All have [batch, frames] first.
  Tensor encode(const Tensor& rotations, const Tensor& betas, const Tensor& to_gravity_view,
                const Tensor& world_orientation, const Tensor& world_translation) const;
  /// Undoes the normalisation alone.
  Tensor restore(const Tensor& encoded) const;
  /// From [frames, 151].
  Decoded decode(const Tensor& encoded) const;

 private:
  bool transposes_;
  Tensor mean_, deviation_;
};

/// Of [batch, frames, ...], each frame's change to the next. The last frame repeats the one before.
Tensor change_to_next(const Tensor& values);

/// [batch, frames, 6]: 1 where a contact joint is slower than `speed`, given the 22 joints in the world.
Tensor contacts_of(const Tensor& joints, double speed);

}  // namespace kinema::genmo
