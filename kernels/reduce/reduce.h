// Reductions along one axis. Memory-bound.
#pragma once

#include "kernels/common/view.h"

namespace kinema::kernels {

enum class Reduction { sum, sum_of_squares, max, min, argmax, argmin };

/// out[o, i] = the reduction of in[o, :, i]. Any of the three sizes may be the large one.
///
/// Floats are summed in f32 (f64 in f64) by pieces, so the error does not grow with n; other types in i64.
/// A NaN wins every comparison, and the lowest position wins a tie.
struct Reduce {
  static constexpr std::string_view kName = "reduce";
  Reduction kind;
  View out;                 ///< [outer, inner], any type; i64 for argmax and argmin
  View in;                  ///< [outer, n, inner], any type
  double scale = 1;         ///< multiplies sums of floats
  bool accumulate = false;  ///< sums add to `out`

  void operands(auto& use) { use.adds_or_writes(accumulate, out).reads(in); }
  int64_t bytes() const { return bytes_in(out, in); }
};

}  // namespace kinema::kernels
