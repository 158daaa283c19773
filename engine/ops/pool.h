// Pooling over the last one to three axes of [batch, channels, ...], with all of PyTorch's arguments.
#pragma once

#include "engine/core/tensor.h"

namespace kinema {

/// Each list has an entry for every pooled axis.
struct Pooling {
  Dims kernel, stride, padding, dilation;
  bool ceil_mode = false;  ///< a last window may hang over the end
};

struct Maxima {
  Tensor values;
  Tensor positions;  ///< i64, in the flattened pooled axes, if they were asked for
};

Maxima max_pool(const Tensor& x, const Pooling& pooling, bool wants_positions);

/// The sums are divided by `divisor`, or if that is 0 by the windows' sizes.
Tensor avg_pool(const Tensor& x, const Pooling& pooling, bool counts_padding = true, int64_t divisor = 0);

/// To these sizes, by windows that cover the input evenly.
Tensor adaptive_avg_pool(const Tensor& x, const Dims& sizes);
Tensor adaptive_max_pool(const Tensor& x, const Dims& sizes);

}  // namespace kinema
