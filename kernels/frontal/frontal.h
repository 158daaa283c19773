// Gaussian elimination of a band that is given as a sum of overlapping blocks (Irons, "A frontal solution program for
// finite element analysis", 1970). Each block's first unknowns are eliminated, and what is left of it joins the next.
#pragma once

#include "kernels/common/view.h"

namespace kinema::kernels {

/// Solves (the sum of the blocks + damping I) x = the sum of the right sides. Block t is symmetric, and covers the
/// unknowns from t * stride on. A system that is not positive definite gives NaN.
struct FrontalSolve {
  static constexpr std::string_view kName = "frontal_solve";
  static constexpr int kMaxWidth = 108;  ///< a block then fits any GPU's shared memory

  View x;        ///< f32 [systems, (blocks - 1) * stride + width]
  View fronts;   ///< f32 [systems, blocks, width, width + 1], each with its right side as a last column; overwritten
  View damping;  ///< f32 [systems]
  int stride;

  void operands(auto& use) { use.writes(x).updates(fronts).reads(damping); }
  int64_t bytes() const { return bytes_in(x, fronts, fronts, damping); }
};

}  // namespace kinema::kernels
