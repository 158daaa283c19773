#pragma once

#include "kernels/common/view.h"

namespace kinema::kernels {

/// From a view's first element to its last, gaps included.
inline int64_t extent_of(const View& view) {
  int64_t extent = 1;
  for (int axis = 0; axis < view.sizes.size(); ++axis) extent += (view.size(axis) - 1) * view.stride(axis);
  return extent;
}

}  // namespace kinema::kernels
