// Trading pixels for channels, and changing the number of channels. Memory-bound.
#pragma once

#include "kernels/common/view.h"

namespace kinema::kernels {

/// Views are dense [n, h, w, channels] of f32, bf16 or f16, each either on the grid of cells or twice as fine. A cell's
/// slots are its channels or, in a fine view, slot 4c + 2i + j is channel c of its pixel (i, j).
///
/// out[k] = base[k] + scale * s[k]. Where the source has g times out's slots, s[k] is the sum of its g slots from k *
/// g; where it has r times fewer, s[k] is its slot k / r. The operation is its own adjoint, with out and source
/// swapped.
struct Regroup {
  static constexpr std::string_view kName = "regroup";
  View out;
  View base;              ///< optional, with as many slots as `out`; may be `out`
  View source;            ///< optional
  int64_t height, width;  ///< in cells
  float scale = 1;

  bool is_fine(const View& view) const { return view && view.size(1) != height; }
  int64_t slots(const View& view) const { return view ? view.size(3) * (is_fine(view) ? 4 : 1) : 0; }

  void operands(auto& use) { use.writes(out).reads(base, source); }
  int64_t bytes() const { return bytes_in(out, base, source); }
};

}  // namespace kinema::kernels
