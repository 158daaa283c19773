// The authors' `no_hands` guidance: with the head pinned to the device, it bends the body so that feet which are
// predicted to touch the ground stay put, while keeping the motion smooth and close to the prediction.
#pragma once

#include "engine/ops/body.h"
#include "models/egoallo/state.h"

namespace kinema::egoallo {

/// Their limits, between the steps of sampling and after them.
inline constexpr int kInnerIterations = 5, kPostIterations = 20;

/// Levenberg-Marquardt, on the device. It waits for the host only to see whether to go on after each kInnerIterations.
class Guidance {
 public:
  /// The paths are those of `sample`. It solves `frames_at_once` frames at a time, which bounds its memory.
  Guidance(const std::vector<std::vector<geometry::Pose>>& paths, const geometry::BodyModel& body, Device device,
           int64_t frames_at_once = 1024);

  /// Replaces the body's matrices in `state` [paths, frames, width].
  void operator()(const Tensor& state, int iterations) const;

 private:
  class Problem;

  int64_t frames_at_once_;
  Tensor cpf_rotations_, cpf_travel_;   ///< [paths, frames, 3, 3], and [paths, frames, 3] since the frame before
  Tensor rest_mean_, rest_directions_;  ///< of the joints and then the eyes, from the root
  JointTree tree_;
  /// The joints that lie between the head and the feet are solved together, and each of the others by itself.
  Tensor coupled_, free_, order_;
  Tensor watched_;  ///< the joints whose places have residuals
  Tensor sides_;    ///< [watched, coupled]: which way turning a joint moves each of them, or 0
  Tensor rotation_weights_;
};

}  // namespace kinema::egoallo
