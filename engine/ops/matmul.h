// Matrix products, in the precision of the current PrecisionScope.
#pragma once

#include "engine/core/tensor.h"

namespace kinema {

/// As torch.matmul: the last two axes are matrices, the others broadcast, and a vector counts as a row or a column.
Tensor matmul(const Tensor& a, const Tensor& b);

struct LinearOptions {
  Tensor bias;  ///< [out]
};

/// x weight^T + bias. x is [..., in] and weight [out, in].
Tensor linear(const Tensor& x, const Tensor& weight, const LinearOptions& options = {});

}  // namespace kinema
