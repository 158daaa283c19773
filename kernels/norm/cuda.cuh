// Both norms take two sums down each column, in pieces that a second kernel adds up.
#pragma once

#include "kernels/common/columns.cuh"
#include "kernels/norm/channels.cuh"
#include "kernels/norm/norm.h"

namespace kinema::kernels::cuda {

inline Transform transform_of(const BatchNormTransform& given) {
  return {given.mean.as<float>(), given.variance.as<float>(),          given.gain.as<float>(), given.bias.as<float>(),
          given.epsilon,          given.activation == Activation::relu};
}

struct PackPair {
  Pack first = 0, second = 0;
};

/// Two arrays [groups, pieces, width] in scratch memory.
struct PieceSums {
  Columns columns;
  float *first, *second;

  PieceSums(const Context& context, int64_t groups, int64_t pieces, int64_t width)
      : columns(groups, pieces, width),
        first(context.scratch<float>(groups * pieces * width)),
        second(context.scratch<float>(groups * pieces * width)) {}

  KINEMA_DEVICE PackPair load(int64_t offset, int count) const {
    return {Span(first).load(offset, count), Span(second).load(offset, count)};
  }

  KINEMA_DEVICE void store(int64_t offset, const PackPair& sums, int count) const {
    Span(first).store(offset, sums.first, count);
    Span(second).store(offset, sums.second, count);
  }

  /// The sums over the pieces, for a strip that leads. The whole block calls it, in a launch on `columns.grid()`.
  KINEMA_DEVICE PackPair total(const Columns::Strip& strip) const {
    PackPair sums;
    strip.for_each_row<2>(
        [&](int64_t offset, int count) { return load(offset, count); },
        [&](int64_t, const PackPair& piece) { sums.first += piece.first, sums.second += piece.second; });
    return {columns.total(sums.first), columns.total(sums.second)};
  }
};

/// Writes the totals to two views [groups, width]. There are at most Columns::kFewRows pieces.
void write_totals(const Context& context, const PieceSums& sums, const View& first, const View& second);

}  // namespace kinema::kernels::cuda
