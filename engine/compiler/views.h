// How the views of a trace lie to each other.
#pragma once

#include <optional>

#include "engine/compiler/address.h"

namespace kinema::compiler {

using kernels::View;

/// The bytes from its first to its last.
int64_t extent_of(const View& view);

/// It may say yes of views that interleave, other than as bands of columns.
bool overlap(const View& a, const View& b);
/// Whether they have the same elements in the same order.
bool coincide(const View& a, const View& b);
/// Whether `part` is of the same type as `whole`, which is contiguous, and lies within it.
bool contains(const View& whole, const View& part);
/// Whether its elements fill a range of memory in row-major order.
bool is_contiguous(const View& view);
/// The same, in any order.
bool is_dense(const View& view);

/// The same elements in the same order under other sizes, if strides can express that.
std::optional<View> reshaped(const View& view, const Dims& sizes);

/// A view of a buffer whose rows have `width` elements, as it would be if they lay `pitch` apart from `start`. There
/// is none if an axis runs on from one row into the next.
std::optional<View> repitched(View view, int64_t width, int64_t pitch, Address start);

}  // namespace kinema::compiler
