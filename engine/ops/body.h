// Posing articulated bodies. These ops compute in f32, whatever the precision.
#pragma once

#include "engine/core/tensor.h"

namespace kinema {

/// [..., 6] to [..., 3, 3]: the first two rows, made orthonormal, and their cross product (Zhou et al., "On the
/// Continuity of Rotation Representations in Neural Networks", 2019).
Tensor rotation_from_6d(const Tensor& rows);

/// Of each of [..., 3, 3]; a rotation, unless it `may_reflect`. Not recorded.
Tensor nearest_orthogonal(const Tensor& matrices, bool may_reflect);

/// Which joint hangs from which. Make it once.
struct JointTree {
  JointTree() = default;
  /// Each parent comes before its children, and the root's is -1.
  JointTree(const std::vector<int64_t>& parents, Device device);

  Tensor parents;
};

struct PosedChain {
  Tensor transforms;  ///< [..., joints, 3, 4]: they take points of the rest pose to where each joint would carry them
  Tensor joints;      ///< [..., joints, 3]
};

/// Forward kinematics, from rotations relative to the parents [..., joints, 3, 3] and rest positions [..., joints, 3].
PosedChain kinematic_chain(const Tensor& rotations, const Tensor& rest, const JointTree& tree);

/// How much each joint moves each vertex, without the zeros. Make it once.
struct SkinWeights {
  struct Rows {
    Tensor starts, columns, values;
  };

  SkinWeights() = default;
  /// From [vertices, joints].
  SkinWeights(const Tensor& weights, Device device);

  int64_t vertices = 0, joints = 0;
  Rows by_vertex, by_joint;
};

/// Linear blend skinning of points [..., vertices, 3]. The blended transforms are never stored.
Tensor skin(const Tensor& points, const Tensor& transforms, const SkinWeights& weights);

}  // namespace kinema
