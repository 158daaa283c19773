// Ops that pick an index, and so have no gradient.
#pragma once

#include "engine/core/tensor.h"

namespace kinema {

/// For z [n, books, width], the nearest of each book's codes [books, count, width], as i64 [n, books]. The lowest index
/// wins a tie. Distances are never stored; under a 16-bit PrecisionScope they are those of the rounded vectors.
Tensor nearest_code(const Tensor& z, const Tensor& codes);

/// Which classes may be drawn. Any that tie with one of them may too.
struct Truncation {
  int64_t top_k = 0;  ///< only so many of the likeliest; 0: all
  double top_p = 1;   ///< and of those, the fewest likeliest that have this share of their probability
};

/// Inverts the distribution softmax(logits / temperature) of each row [..., classes] at `uniform` [...].
/// A row whose softmax is NaN gives -1.
Tensor sample_categorical(const Tensor& logits, const Tensor& uniform, double temperature = 1,
                          const Truncation& truncation = {});

}  // namespace kinema
