// SMPL-X and SMPL as differentiable functions of batches, which compute only the vertices that are asked for.
#pragma once

#include "engine/core/sparse_matrix.h"
#include "engine/core/state_dict.h"
#include "engine/ops/body.h"
#include "models/geometry/body_model.h"
#include "models/geometry/body_params.h"

namespace kinema::geometry {

/// A model's arrays, on the CPU.
struct BodyArrays {
  /// From v_template, shapedirs, posedirs, J_regressor, weights, parents and, for SMPL-X, hands_meanl and hands_meanr.
  /// One that is missing or misshapen is an error that names `source`.
  BodyArrays(const StateDict& arrays, const std::string& source);

  int64_t vertices() const { return mean.size(0); }

  Tensor mean, shape_directions, pose_directions, weights;
  Tensor joint_mean, joint_directions;
  std::vector<int64_t> parents;
  Tensor idle_pose;     ///< axis-angle [joints, 3], for the joints that a motion leaves out
  BodyModel skeletons;  ///< of the first 22 joints
};

/// [..., 3] to [..., 3, 3].
Tensor rotation_from_axis_angle(const Tensor& vectors);

struct PosedBody {
  Tensor joints;    ///< [..., moving joints, 3]
  Tensor vertices;  ///< [..., vertices, 3]
};

class Mesh {
 public:
  /// Only the first `moving` joints turn. The pose blend of the others is a constant, and joins the template.
  Mesh(const BodyArrays& arrays, const std::vector<int64_t>& vertices, Device device, int64_t moving = kBodyJoints);

  /// From rotations [..., moving, 3, 3], the root's first, and betas [..., 10]. Nothing is translated.
  PosedBody operator()(const Tensor& rotations, const Tensor& betas) const;
  Tensor joints(const Tensor& rotations, const Tensor& betas) const;

 private:
  PosedChain pose(const Tensor& rotations, const Tensor& betas) const;

  int64_t moving_;
  Tensor mean_, directions_, joint_mean_, joint_directions_, idle_rotations_, identity_;
  JointTree tree_;
  SkinWeights weights_;
};

/// Points that are weighted sums of vertices.
class Regressor {
 public:
  /// It will be given the vertices of `computed`, in that order, to which it first adds those that it needs.
  Regressor(const SparseMatrix& matrix, std::vector<int64_t>& computed, Device device);

  /// [..., vertices, 3] to [..., points, 3].
  Tensor operator()(const Tensor& vertices) const;

 private:
  Tensor product_;         ///< for a few points: [3 points, 3 vertices]
  Tensor picks_, shares_;  ///< for many: [points, the most that one has]
};

/// A body with the points that training looks at.
struct Body {
  struct Points {
    Tensor joints, vertices, keypoints;  ///< the 22, those that were listed, and COCO's 17
  };

  Body(const BodyArrays& arrays, const SparseMatrix& keypoint_matrix, std::vector<int64_t> vertices, Device device);

  Points operator()(const Tensor& rotations, const Tensor& betas, const Tensor& translation) const;

  BodyModel skeletons;
  int64_t listed;
  Regressor keypoints;
  Mesh mesh;
};

}  // namespace kinema::geometry
