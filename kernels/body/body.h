// Articulated bodies, in f32. A transform is a 3 x 4 matrix: a rotation, and a translation in the last column.
#pragma once

#include "kernels/common/view.h"

namespace kinema::kernels {

/// Gram-Schmidt: two rows are made orthonormal, and the third is their cross product.
struct RotationFrom6d {
  static constexpr std::string_view kName = "rotation_from_6d";
  View rotations;  ///< [n, 3, 3]
  View rows;       ///< [n, 6]

  void operands(auto& use) { use.writes(rotations).reads(rows); }
  int64_t bytes() const { return bytes_in(rotations, rows); }
};

struct RotationFrom6dBackward {
  static constexpr std::string_view kName = "rotation_from_6d_backward";
  View drows, drotations, rows;

  void operands(auto& use) { use.writes(drows).reads(drotations, rows); }
  int64_t bytes() const { return bytes_in(drows, drotations, rows); }
};

/// transforms[j] = transforms[parents[j]] after a turn by rotations[j] about rest[j];  joints[j] = transforms[j]
/// rest[j].
struct KinematicChain {
  static constexpr std::string_view kName = "kinematic_chain";
  View transforms;  ///< [n, joints, 3, 4]
  View joints;      ///< [n, joints, 3]
  View rotations;   ///< [n, joints, 3, 3]
  View rest;        ///< [n, joints, 3]
  View parents;     ///< i32 [joints]: each before its children, and -1 for the root

  void operands(auto& use) { use.writes(transforms, joints).reads(rotations, rest, parents); }
  int64_t bytes() const { return bytes_in(transforms, joints, rotations, rest); }
};

struct KinematicChainBackward {
  static constexpr std::string_view kName = "kinematic_chain_backward";
  View drotations, drest;
  View dtransforms;  ///< overwritten: each joint's gradient is added to its parent's
  View djoints;
  View transforms, rotations, rest, parents;

  void operands(auto& use) {
    use.writes(drotations, drest).updates(dtransforms).reads(djoints, transforms, rotations, rest, parents);
  }
  int64_t bytes() const { return bytes_in(drotations, drest, dtransforms, djoints, transforms, rotations, rest); }
};

/// The entries of row r of a sparse matrix are those in [starts[r], starts[r + 1]).
struct SparseRows {
  View starts, columns;  ///< i32
  View values;

  void operands(auto& use) { use.reads(starts, columns, values); }
};

/// out[v] = the sum over joints j of weights[v, j] transforms[j] points[v].
struct Skin {
  static constexpr std::string_view kName = "skin";
  View out, points;  ///< [n, vertices, 3]
  View transforms;   ///< [n, joints, 3, 4]
  SparseRows by_vertex;

  void operands(auto& use) { use.writes(out).reads(points, transforms, by_vertex); }
  int64_t bytes() const { return bytes_in(out, points, transforms); }
};

struct SkinBackward {
  static constexpr std::string_view kName = "skin_backward";
  View dpoints, dtransforms;
  View dout, points, transforms;
  SparseRows by_vertex, by_joint;

  void operands(auto& use) { use.writes(dpoints, dtransforms).reads(dout, points, transforms, by_vertex, by_joint); }
  int64_t bytes() const { return bytes_in(dpoints, dtransforms, dout, points, transforms); }
};

}  // namespace kinema::kernels
