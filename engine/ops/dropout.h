#pragma once

#include <string>

#include "engine/core/tensor.h"

namespace kinema {

/// Which elements to drop: the named draw, whose samples lie along the first axis. The default drops none.
struct DropoutOptions {
  double probability = 0;
  std::string name = "dropout";
};

/// Elements are numbered in row-major order.
Tensor dropout(const Tensor& x, const DropoutOptions& options);

}  // namespace kinema
