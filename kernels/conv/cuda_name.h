#pragma once

#include "kernels/common/error.h"
#include "kernels/conv/conv.h"

namespace kinema::kernels::cuda {

/// A convolution, as the autotuner knows it. The views have their roles in the forward direction.
inline std::string name_of(std::string_view direction, const View& y, const View& x, const View& filter,
                           const ConvGeometry& geometry) {
  const auto list = [](const std::array<int, 3>& v) { return Dims{v[0], v[1], v[2]}; };
  return concat(direction, ' ', x.dtype, " x ", x.sizes, " filter ", filter.sizes, " y ", y.sizes, " stride ",
                list(geometry.stride), " padding ", list(geometry.padding));
}

}  // namespace kinema::kernels::cuda
