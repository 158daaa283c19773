// Ops that show, repeat, move or blank a tensor's elements without computing new ones.
#pragma once

#include "engine/core/tensor.h"

namespace kinema {

// Views.

/// Every `step`-th entry of an axis.
Tensor every(const Tensor& x, int axis, int64_t step);
/// The windows of `size` entries that start every `step`. They take the axis' place, and their entries a new last one.
Tensor windows(const Tensor& x, int axis, int64_t size, int64_t step);
/// The entries [i, i + offset] of two axes, along a new last one.
Tensor diagonal(const Tensor& x, int64_t offset, int rows, int columns);

// Copies.

enum class Border { constant, reflect, replicate, circular };

/// `before` and `after` are for the last axes. A negative margin cuts.
Tensor pad(const Tensor& x, const Dims& before, const Dims& after, Border border = Border::constant, double value = 0);

Tensor flip(const Tensor& x, const Dims& axes);
Tensor roll(const Tensor& x, int axis, int64_t shift);
/// Tiles x, which gains leading axes if `counts` is longer than its shape.
Tensor repeat(const Tensor& x, const Dims& counts);
/// Each entry `count` times in a row.
Tensor repeat_interleave(const Tensor& x, int axis, int64_t count);

/// Matrices with zeros above and below that diagonal.
Tensor tril(const Tensor& x, int64_t diagonal = 0);
Tensor triu(const Tensor& x, int64_t diagonal = 0);
/// Matrices with the last axis of x on that diagonal, and zeros elsewhere.
Tensor diag_embed(const Tensor& x, int64_t diagonal = 0);
/// bool [rows, columns], true at [i, i + offset].
Tensor eye(int64_t rows, int64_t columns, Device device, int64_t offset = 0);

}  // namespace kinema
