// Ops that pick an index, and so have no gradient.
#pragma once

#include "engine/core/tensor.h"

namespace kinema {

/// For z [n, books, width], the nearest of each book's codes [books, count, width], as i64 [n, books]. The lowest index
/// wins a tie. Distances are never stored; under a 16-bit PrecisionScope they are those of the rounded vectors.
Tensor nearest_code(const Tensor& z, const Tensor& codes);

/// Inverts the distribution softmax(logits / temperature) of each row [..., classes] at `uniform` [...].
/// A row whose softmax is NaN gives -1.
Tensor sample_categorical(const Tensor& logits, const Tensor& uniform, double temperature = 1);

}  // namespace kinema
