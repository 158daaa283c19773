// How a filter's gradient shares its long sum between blocks, on Hopper.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/common/view.h"

namespace kinema::kernels::cuda {

/// `tiles` tiles of 128 rows, each a sum over `slices` slices of 64 windows. A multiprocessor runs one block at a time.
/// The constants are fitted to DC-AE's five largest gradients on an H100.
struct SplitSum {
  int64_t tiles, tile_columns, slices, multiprocessors;

  /// With `depth` slices to a block. The last part of each sum may be shorter, and its blocks start last.
  double microseconds(int64_t depth) const {
    const double width = static_cast<double>(tile_columns) / 256;
    const auto block = [&](int64_t count) { return 3 + (4.6 + 0.59 * static_cast<double>(count)) * width; };
    const int64_t whole = slices / depth * tiles, waves = whole / multiprocessors, busy = whole % multiprocessors;
    double rest = busy > 0 ? block(depth) : 0;
    if (slices % depth > 0) {  // they fill the idle end of the last wave, and then make waves of their own
      const double brief = block(slices % depth);
      const int64_t left = tiles - static_cast<int64_t>(rest / brief) * (multiprocessors - busy);
      if (left > 0) rest += static_cast<double>(ceil_div(left, multiprocessors)) * brief;
    }
    constexpr double kBytesPerMicrosecond = 2e6;
    const int64_t parts = ceil_div(slices, depth), part_bytes = tiles * 128 * tile_columns * 4;
    const double adding = parts > 1 ? 2 + static_cast<double>((parts + 1) * part_bytes) / kBytesPerMicrosecond : 0;
    return static_cast<double>(waves) * block(depth) + rest + adding;
  }

  /// Of those that make equal parts, or leave the last a half or a third.
  int64_t cheapest_depth() const {
    constexpr int64_t kMostWaves = 4;
    int64_t best = slices;
    double least = microseconds(best);
    for (int64_t parts = 2; parts <= std::min(slices, kMostWaves * multiprocessors / tiles + 1); ++parts) {
      for (const int64_t share : {1, 2, 3}) {
        const int64_t depth = ceil_div(slices * share, (parts - 1) * share + 1);
        if (const double cost = microseconds(depth); cost < least) best = depth, least = cost;
      }
    }
    return best;
  }
};

}  // namespace kinema::kernels::cuda
