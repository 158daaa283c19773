// The authors' `no_hands` guidance: with the head pinned to the device, it bends the body so that feet which are
// predicted to touch the ground stay put, while keeping the motion smooth and close to the prediction.
#pragma once

#include "models/egoallo/state.h"
#include "models/geometry/least_squares.h"

namespace kinema::egoallo {

/// Their limits, between the steps of sampling and after them.
inline constexpr int kInnerIterations = 5, kPostIterations = 20;

class Guidance {
 public:
  using Rotations = std::vector<std::vector<geometry::Quat>>;  ///< each frame's, of the body alone

  Guidance(const Sequence& predicted, std::span<const geometry::Pose> cpf, geometry::Skeleton skeleton);

  const Rotations& predicted() const { return predicted_; }
  /// The sum of the squared residuals.
  double cost(const Rotations& rotations) const { return evaluate(rotations, nullptr); }
  /// By Levenberg-Marquardt, from the prediction.
  Rotations solve(int iterations) const;

 private:
  class Residuals;

  double evaluate(const Rotations& rotations, geometry::BandedLeastSquares* equations) const;
  int64_t unknown(int64_t frame, int joint) const;

  geometry::Skeleton skeleton_;
  std::vector<geometry::Pose> cpf_;
  std::vector<std::vector<double>> contacts_;
  Rotations predicted_;
  geometry::Motion predicted_joints_;
  /// The joints that lie between the head and the feet come first. Each of the others is a problem of its own.
  std::vector<int> order_;
  int64_t coupled_ = 0;
};

/// Replaces the body's matrices in `state` [paths, frames, width]. The paths are those of `sample`.
void guide(const Tensor& state, const std::vector<std::vector<geometry::Pose>>& paths, const geometry::BodyModel& body,
           int iterations);

}  // namespace kinema::egoallo
