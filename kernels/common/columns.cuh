// Walking down the columns of [groups, rows, width], for sums over the rows and for work with constants by column.
#pragma once

#include "kernels/common/pack.cuh"

namespace kinema::kernels::cuda {

/// Threads are laid out in rows of `lanes`. Those of the first row get the sum of their column; the others, nothing of
/// use. The whole block calls it.
KINEMA_DEVICE Pack sum_down_block(Pack sum, int lanes) {
  __shared__ float shared[kPack][kBlock];
  const int depth = kBlock / lanes, level = threadIdx.x / lanes;
  for (int left = depth; left > 1; left = (left + 1) / 2) {
    const int kept = (left + 1) / 2;
    if (level >= kept && level < left) {
#pragma unroll
      for (int i = 0; i < kPack; ++i) shared[i][threadIdx.x] = sum[i];
    }
    __syncthreads();
    if (level + kept < left) sum += make_pack([&](int i) { return shared[i][threadIdx.x + kept * lanes]; });
  }
  __syncthreads();
  return sum;
}

/// A block takes a band of columns, a pack for each lane, in one piece of a group's rows. The cut depends on the shape
/// alone, so sums have the same order on every GPU.
class Columns {
 public:
  /// Up to this many rows make one piece.
  static constexpr int64_t kFewRows = 1024;

  /// One thread's share.
  struct Strip {
    int64_t group, piece, column;
    int count;                 ///< of columns; 0 for a thread with nothing to do
    bool leads;                ///< is the thread that `total` answers
    int64_t first, end, step;  ///< element offsets

    /// Calls `use(offset, fetch(offset, count))` for each row, with kAhead rows in flight.
    template <int kAhead, class Fetch, class Use>
    KINEMA_DEVICE void for_each_row(Fetch fetch, Use use) const {
      for (int64_t offset = first; offset < end; offset += kAhead * step) {
        decltype(fetch(offset, count)) fetched[kAhead];
#pragma unroll
        for (int i = 0; i < kAhead; ++i) fetched[i] = fetch(offset + i * step, offset + i * step < end ? count : 0);
#pragma unroll
        for (int i = 0; i < kAhead; ++i) {
          if (offset + i * step < end) use(offset + i * step, fetched[i]);
        }
      }
    }
  };

  Columns(int64_t groups, int64_t rows, int64_t width) : groups_(groups), rows_(rows), width_(width) {
    const int64_t packs = ceil_div(width, kPack);
    const bool is_small = rows <= kFewRows && groups * packs < 4096;  // narrow bands then make more blocks
    lanes_ = static_cast<int>(std::min(packs, std::max<int64_t>(is_small ? 4 : kWarp, kBlock / rows)));
    bands_ = static_cast<unsigned>(ceil_div(packs, lanes_));
    const int64_t wanted = rows <= kFewRows ? 1 : ceil_div(kFewRows, groups * bands_), depth = kBlock / lanes_;
    piece_rows_ = std::max(ceil_div(rows, wanted), 8 * depth);
    pieces_ = static_cast<unsigned>(ceil_div(rows, piece_rows_));
  }

  Grid grid() const { return {groups_ * pieces_ * bands_}; }
  __host__ __device__ int64_t rows() const { return rows_; }
  __host__ __device__ int64_t width() const { return width_; }
  /// At most kFewRows.
  __host__ __device__ int64_t pieces() const { return pieces_; }

  KINEMA_DEVICE Strip strip() const { return strip(blockIdx.x / bands_ / pieces_, blockIdx.x); }

  /// For groups that read the same memory: neighbouring blocks take the same piece of each, and so share the cache.
  KINEMA_DEVICE Strip strip_groups_abreast() const {
    const auto groups = static_cast<unsigned>(groups_);
    return strip(blockIdx.x % groups, blockIdx.x / groups);
  }

  /// The piece's sum, from each thread's own. The whole block calls it.
  KINEMA_DEVICE Pack total(const Pack& sum) const { return sum_down_block(sum, lanes_); }

  /// Where a strip's total belongs in [groups, pieces, width].
  KINEMA_DEVICE int64_t slot(const Strip& strip) const {
    return (strip.group * pieces_ + strip.piece) * width_ + strip.column;
  }

 private:
  KINEMA_DEVICE Strip strip(int64_t group, unsigned block) const {
    const unsigned band = block % bands_, piece = block / bands_ % pieces_;
    const int depth = kBlock / lanes_, level = threadIdx.x / lanes_;
    const int64_t column = (int64_t{band} * lanes_ + threadIdx.x % lanes_) * kPack;
    const int count = level < depth ? pack_count(width_ - column) : 0;
    const int64_t top = group * rows_ + piece * piece_rows_, rows = min(piece_rows_, rows_ - piece * piece_rows_);
    const int64_t first = (top + level) * width_ + column, end = count > 0 ? (top + rows) * width_ : 0;
    return {group, piece, column, count, level == 0 && count > 0, first, end, depth * width_};
  }

  int64_t groups_, rows_, width_, piece_rows_;
  int lanes_;
  unsigned bands_, pieces_;
};

}  // namespace kinema::kernels::cuda
