// Vector quantisation. The codebook's update is a SegmentSum.
#pragma once

#include "kernels/common/view.h"

namespace kinema::kernels {

/// index[i, g] = the k that minimises |codes[g, k]|^2 - 2 z[i, g] . codes[g, k]; the lowest wins a tie. Distances are
/// f32 and never stored. As with argmin a NaN wins: the first code that holds one takes its whole book, so that it
/// shows in the results. The index is in range even when z holds a NaN.
struct NearestCode {
  static constexpr std::string_view kName = "nearest_code";
  View index;  ///< i64 [n, books]
  View z;      ///< [n, books, width]; f32, bf16 or f16
  View codes;  ///< [books, count, width], of z's type

  void operands(auto& use) { use.writes(index).reads(z, codes); }
  double flops() const { return 2.0 * static_cast<double>(z.numel()) * static_cast<double>(codes.size(1)); }
  int64_t bytes() const { return bytes_in(index, z, codes); }
};

}  // namespace kinema::kernels
