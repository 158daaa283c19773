// Moving rows by index. An index out of range never reaches memory: the CPU throws, and a GPU, which cannot, reads
// the row as all one bits (NaN) or skips the write.
#pragma once

#include <algorithm>

#include "kernels/common/view.h"

namespace kinema::kernels {

/// out[o, j, :] = table[o, index[o, j], :], for any type.
struct GatherRows {
  static constexpr std::string_view kName = "gather_rows";
  View out;    ///< [outer, n, width]
  View table;  ///< [outer, rows, width]
  View index;  ///< i64 [outer, n], any strides

  void operands(auto& use) { use.writes(out).reads(table, index); }
  int64_t bytes() const { return bytes_in(out, index) + std::min(out.bytes(), table.bytes()); }
};

/// table[o, index[o, j], :] = values[o, j, :], for any type. Indices are distinct; other rows keep their contents.
struct ScatterRows {
  static constexpr std::string_view kName = "scatter_rows";
  View table;   ///< [outer, rows, width]
  View values;  ///< [outer, n, width]
  View index;   ///< i64 [outer, n], any strides

  void operands(auto& use) { use.updates(table).reads(values, index); }
  int64_t bytes() const { return 2 * values.bytes() + index.bytes(); }
};

/// sums[o, r, :] = the sum of values[o, j, :] over all j with index[o, j] == r, in a fixed order, without
/// floating-point atomics. It is the gradient of a gather and the codebook's update (n = 262,144, 1,024 rows of width
/// 256, where one row may get most of the values).
struct SegmentSum {
  static constexpr std::string_view kName = "segment_sum";
  View sums;    ///< [outer, rows, width]; f64 for f64 values, else f32
  View counts;  ///< f32 [outer, rows], optional
  View values;  ///< floating [outer, n, width]; the last stride is 1, the others are free
  View index;   ///< i64 [outer, n], any strides

  void operands(auto& use) { use.writes(sums, counts).reads(values, index); }
  int64_t bytes() const { return bytes_in(sums, counts, values, index); }
};

}  // namespace kinema::kernels
