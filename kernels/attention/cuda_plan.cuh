// How attention is cut into blocks, and which pairs of a tile count.
//
// A block owns up to 64 rows of one side, 16 for each warp, and walks over the other side in tiles of 32 rows. The
// forward pass and dq own queries; dk and dv own keys. No two blocks write the same element, so nothing is atomic.
//
// Rows are numbered within a bundle. That is one sequence, or, when both lengths are at most 16 and there is no bias,
// the neighbours along one batch axis that fill a tile, each padded to a power of two and hidden from the others.
// Hiding multiplies by zero, so a value that is not finite spoils its whole bundle.
#pragma once

#include <functional>

#include "kernels/attention/attention.h"
#include "kernels/common/tile.cuh"
#include "kernels/common/warp.cuh"

namespace kinema::kernels::cuda {

inline constexpr int kTile = BlockSparsity::kTile;
inline constexpr int kWarpRows = 16;
inline constexpr int kMostRows = 64;
inline constexpr int kMostThreads = kMostRows / kWarpRows * kWarp;

enum class Side { queries, keys };

/// An array with a row for each query or key. Strides count elements.
struct Rows {
  void* data;
  int64_t bundle_stride[3], member_stride, row_stride;
  int width;
  bool is_chunked;
};

/// What a kernel needs in shared memory, in bytes.
struct Footprint {
  int own_row;  ///< for each row that the block owns
  int stage;    ///< for each tile of the other side
  int stages;
  int fixed = 0;
  int rows = 0;  ///< how many a block owns, if that is not for the plan to choose
};

struct Plan {
  static constexpr int kUnbundled = 30;

  int queries, keys;
  int shift = kUnbundled;  ///< a bundle's row is member << shift | position
  int axis = 0;            ///< along which a bundle's members lie
  int extent;              ///< of that axis
  int members = 1;         ///< in a full bundle
  int own_rows;            ///< at least kTile, if there are two stages
  /// The digits of a block's number, fastest first. Parts divide a result's columns, and splits the queries.
  Divisor<int> parts, own_tiles, splits, heads, inner;
  int split_tiles = (1 << kUnbundled) / kTile;
  Grid grid;
  int shares = 0;  ///< for Hopper's walk, whose blocks may be fewer

  float scale;
  bool causal;
  bool masks_every_tile;
  const int32_t *list_starts, *list;  ///< the other side's tiles for each of ours; null if dense
  const bool* allowed = nullptr;      ///< null if listed tiles are wholly allowed
  Divisor<int> block;
  int key_blocks = 0;
  Rows key_valid{};
  const float* rotary = nullptr;
  int rotary_stride = 0, rotary_width = 0;  ///< the rows are chunked
  Dropout dropout;
  float kept_scale;
  Rows by_query;  ///< dense [outer, inner, heads, queries], with no data

  /// `part_count` blocks share each tile of rows.
  Plan(const Context& context, const AttentionProblem& problem, Side side, const Footprint& footprint,
       int part_count = 1)
      : queries(static_cast<int>(problem.q.size(3))),
        keys(static_cast<int>(problem.k.size(3))),
        parts(part_count),
        scale(problem.scale),
        causal(problem.mask.causal),
        dropout(problem.dropout),
        kept_scale(dropout.scale()) {
    const int64_t longest = std::max(problem.q.size(3), problem.k.size(3));
    require(longest < (1 << kUnbundled) - kMostRows, "attention on CUDA takes sequences shorter than 2^30, got ",
            longest);
    const BlockSparsity& sparsity = problem.mask.sparsity;
    const bool is_sparse = sparsity.block > 0, is_bundled = !is_sparse && !problem.mask.bias && longest <= kTile / 2;
    Dims bundles = problem.q.sizes.slice(0, 3);
    if (is_bundled) {
      shift = std::bit_width(static_cast<unsigned>(longest - 1));
      axis = static_cast<int>(std::max_element(bundles.begin(), bundles.end()) - bundles.begin());
      members = kTile >> shift;
    }
    extent = static_cast<int>(bundles[axis]);
    bundles[axis] = ceil_div(extent, members);

    const int own_length = is_bundled ? kTile : side == Side::queries ? queries : keys;
    const int other_length = side == Side::queries ? keys : queries;
    const int streamed_bytes = (other_length > kTile ? footprint.stages : 1) * footprint.stage;
    const auto shared_bytes = [&] { return footprint.fixed + own_rows * footprint.own_row + streamed_bytes; };
    own_rows = footprint.rows > 0 ? footprint.rows : is_sparse || own_length <= kTile ? kTile : kMostRows;
    while (own_rows > kWarpRows && shared_bytes() > gpu_of(context).shared_bytes) own_rows /= 2;
    own_tiles = ceil_div(own_length, own_rows);
    heads = bundles[2];
    inner = bundles[1];
    grid = {bundles.product() * own_tiles.value() * part_count, own_rows / kWarpRows * kWarp, shared_bytes()};

    list_starts = (side == Side::queries ? sparsity.row_starts : sparsity.column_starts).as<int32_t>();
    list = (side == Side::queries ? sparsity.key_tiles : sparsity.query_tiles).as<int32_t>();
    if (sparsity.block % kTile != 0) {
      allowed = sparsity.allowed.as<bool>();
      block = sparsity.block;
      key_blocks = static_cast<int>(sparsity.allowed.size(1));
    }
    if (problem.mask.key_valid) key_valid = rows_at(problem.mask.key_valid.data, {keys, 0, 0, 1});
    if (problem.rotary) {
      const View table = chunked(context, problem.rotary);
      rotary = table.as<float>();
      rotary_stride = static_cast<int>(table.size(1));
      rotary_width = static_cast<int>(problem.rotary.size(1));
    }
    by_query = rows_at(nullptr, contiguous_strides(problem.q.sizes.slice(0, 4)));
    masks_every_tile = is_bundled || allowed != nullptr || key_valid.data != nullptr;
  }

  /// Where a few keys meet many queries, as in cross-attention, fills the GPU by giving each tile of keys several
  /// blocks. Each of those has a partial sum.
  void split_queries(const Gpu& gpu) {
    constexpr int64_t kFewestTiles = 16, kBlocksPerMultiprocessor = 2;
    const int64_t tiles = ceil_div(queries, kTile);
    const int64_t wanted = std::min(kBlocksPerMultiprocessor * gpu.multiprocessors / grid.blocks, tiles / kFewestTiles);
    if (wanted < 2 || causal || list != nullptr) return;
    split_tiles = static_cast<int>(ceil_div(tiles, wanted));
    splits = ceil_div(tiles, split_tiles);
    grid.blocks *= splits.value();
  }

  /// `view` is [outer, inner, heads, length, width].
  Rows rows(const View& view) const {
    Rows rows = rows_at(view.data, view.strides);
    rows.width = static_cast<int>(view.size(4));
    rows.is_chunked = is_chunked(view);
    return rows;
  }

 private:
  Rows rows_at(void* data, const Dims& strides) const {
    Rows rows{data, {strides[0], strides[1], strides[2]}, strides[axis], strides[3], 1, false};
    rows.bundle_stride[axis] *= members;
    return rows;
  }
};

/// A warp's 16 rows against a tile: element i of accumulator n has row Accumulator::row(i), and column 8 n +
/// Accumulator::column(i).
struct Scores {
  static constexpr int kCount = kTile / 8;

  Accumulator sums[1][kCount];

  KINEMA_DEVICE Accumulator& operator[](int n) { return sums[0][n]; }
  KINEMA_DEVICE const Accumulator& operator[](int n) const { return sums[0][n]; }

  /// Calls `f(n, i)` for each of this thread's elements.
  template <class F>
  static KINEMA_DEVICE void for_each(F f) {
#pragma unroll
    for (int e = 0; e < 4 * kCount; ++e) f(e / 4, e % 4);
  }
};

/// A bit for each of a thread's elements of Scores.
class PairBits {
 public:
  /// From a bit for each column, in the thread's upper row and its lower one.
  KINEMA_DEVICE explicit PairBits(const uint32_t (&rows)[2])
      : rows_{rows[0] >> Accumulator::column(0), rows[1] >> Accumulator::column(0)} {}

  KINEMA_DEVICE bool operator()(int n, int i) const { return (rows_[i / 2] & 1U << (8 * n + i % 2)) != 0; }

 private:
  uint32_t rows_[2];
};

/// Tiles of the other side, or their places in the list.
struct TileRange {
  int begin, end;
};

struct Nothing {
  KINEMA_DEVICE void operator()() const {}
};

/// One block's share of a Plan. `first` is always the first row of a tile of the other side.
template <Side kSide>
class Share {
 public:
  static constexpr bool kOwnsQueries = kSide == Side::queries;

  KINEMA_DEVICE explicit Share(const Plan& plan) : Share(plan, blockIdx.x, gridDim.x) {}

  /// The one that is started in that turn, of so many.
  KINEMA_DEVICE Share(const Plan& plan, int turn, int turns) : plan_(plan) {
    // The shuffle shows the compiler that branches on a warp's rows do not diverge.
    warp_rows_ = __shfl_sync(kAllLanes, warp_index(), 0) * kWarpRows;
    // Under a causal mask the last queries and the first keys have the most work, so they start first.
    int number = kOwnsQueries ? turns - 1 - turn : turn;
    part_ = plan.parts.peel(number);
    own_first_ = plan.own_tiles.peel(number) * plan.own_rows;
    split_ = kOwnsQueries ? 0 : plan.splits.peel(number);
    bundle_[2] = plan.heads.peel(number);
    bundle_[1] = plan.inner.peel(number);
    bundle_[0] = number;
    members_ = plan.extent - (plan.axis == 0 ? bundle_[0] : plan.axis == 1 ? bundle_[1] : bundle_[2]) * plan.members;
    const TileRange tiles = tiles_met(own_first_, plan.own_rows);
    begin_ = tiles.begin, end_ = tiles.end;
  }

  /// What `count` of the block's rows from `first` meet. With a list, they are one tile.
  KINEMA_DEVICE TileRange tiles_met(int first, int count) const {
    if (plan_.list != nullptr) return {plan_.list_starts[first / kTile], plan_.list_starts[first / kTile + 1]};
    const int begin = plan_.causal && !kOwnsQueries ? first / kTile : split_ * plan_.split_tiles;
    const int reach = plan_.causal && kOwnsQueries ? min(other_length(), first + count) : other_length();
    return {begin, min((reach + kTile - 1) / kTile, begin + plan_.split_tiles)};
  }
  KINEMA_DEVICE int tile_at(int i) const { return plan_.list != nullptr ? plan_.list[i] : i; }

  KINEMA_DEVICE int bundle(int axis) const { return bundle_[axis]; }
  KINEMA_DEVICE int part() const { return part_; }
  KINEMA_DEVICE int split() const { return split_; }
  KINEMA_DEVICE int own_first() const { return own_first_; }
  KINEMA_DEVICE int own_rows() const { return plan_.own_rows; }
  KINEMA_DEVICE int other_length() const { return kOwnsQueries ? plan_.keys : plan_.queries; }
  /// How many of the block's rows come before this warp's.
  KINEMA_DEVICE int warp_rows() const { return warp_rows_; }
  KINEMA_DEVICE int warp_first() const { return own_first_ + warp_rows_; }
  /// A thread has two rows of Scores: `half` is 0 or 1.
  KINEMA_DEVICE int own_row(int half) const { return warp_first() + Accumulator::row(2 * half); }

  KINEMA_DEVICE bool has_own(int row) const { return has(row, kOwnsQueries ? plan_.queries : plan_.keys); }
  KINEMA_DEVICE bool has_other(int row) const { return has(row, other_length()); }

  KINEMA_DEVICE int64_t offset(const Rows& rows, int row) const {
    return bundle_[0] * rows.bundle_stride[0] + bundle_[1] * rows.bundle_stride[1] +
           bundle_[2] * rows.bundle_stride[2] + member(row) * rows.member_stride + position(row) * rows.row_stride;
  }
  template <class T>
  KINEMA_DEVICE T* at(const Rows& rows, int row) const {
    return static_cast<T*>(rows.data) + offset(rows, row);
  }
  /// How many columns the rotary table turns, and its row for one of the block's or of the other side's.
  KINEMA_DEVICE int turned_width() const { return plan_.rotary_width; }
  KINEMA_DEVICE const float* turns(int row) const { return turns_at(position(row)); }
  KINEMA_DEVICE const float* turns_at(int place) const { return plan_.rotary + int64_t{place} * plan_.rotary_stride; }
  /// Counted over all sequences.
  KINEMA_DEVICE int64_t query_number(int row) const { return offset(plan_.by_query, row); }

  /// Calls `load(stage, first, is_later)` to start the copies of each tile of the other side, and `use(stage, first)`
  /// once they have landed; with two stages, the next tile is on its way meanwhile. `while_waiting()` overlaps the
  /// first tile's copies and any started earlier, and `prepare()` follows their arrival. With a rotary table, a thread
  /// calls `turn(stage, first, is_later)` when its own copies have landed, before others see them. The whole block
  /// calls it.
  template <int kStages, class Load, class Turn, class Use, class WhileWaiting = Nothing, class Prepare = Nothing>
  KINEMA_DEVICE void walk(Load load, Turn turn, Use use, WhileWaiting while_waiting = {}, Prepare prepare = {}) const {
    const auto land = [&](int stage, int first, bool is_later) {
      commit_copies();
      wait_for_copies();
      if (plan_.rotary_width > 0 && (is_later || begin_ < end_)) turn(stage, first, is_later);
      __syncthreads();
    };
    int first = first_row(begin_), next = first_row(begin_ + 1);
    if (begin_ < end_) load(0, first, false);
    while_waiting();
    land(0, first, false);
    prepare();
#pragma unroll 1
    for (int i = begin_, stage = 0; i < end_; ++i, stage ^= kStages - 1) {
      const bool is_last = i + 1 == end_;
      if (kStages == 2 && !is_last) load(stage ^ 1, next, true);
      if (!is_hidden(first)) use(stage, first);
      if (is_last) break;
      if (kStages == 1) {
        __syncthreads();
        load(0, next, true);
      }
      first = next;
      next = first_row(i + 2);  // read before the wait, since the copies' addresses need it right after
      land(stage ^ (kStages - 1), first, true);
    }
  }

  /// Sets the scores of pairs that the masks forbid to minus infinity. The whole warp calls it.
  KINEMA_DEVICE void hide(Scores& scores, int first) const {
    const bool meets_diagonal =
        plan_.causal && (kOwnsQueries ? first + kTile - 1 > warp_first() : first < warp_first() + kWarpRows - 1);
    if (!plan_.masks_every_tile && !meets_diagonal && first + kTile <= other_length()) return;
    const PairBits is_visible = visible(first);
    Scores::for_each([&](int n, int i) { scores[n][i] = is_visible(n, i) ? scores[n][i] : -kInfinity; });
  }

  /// The pairs that dropout keeps. Each lane draws two of the 64 blocks of bits. The whole warp calls it.
  KINEMA_DEVICE PairBits kept(int first) const {
    uint32_t rows[2] = {};
    if constexpr (kOwnsQueries) {
      const int key = lane_index() % 4 * 8;
      const uint32_t bits = draw(own_row(0), first + key) | draw(own_row(1), first + key) << 8;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint32_t own = (bits >> 8 * half & 0xff) << key;
        rows[half] = warp_reduce(own, std::bit_or(), 4) << member_first(own_row(half));
      }
    } else {
      const int query = first + lane_index(), key = position(warp_first());
      const uint32_t bits = (draw(query, key) | draw(query, key + 8) << 8) << member_first(query) % kWarpRows;
#pragma unroll
      for (int e = 0; e < 2 * Scores::kCount; ++e) {
        const int column = e / 2 * 8 + Accumulator::column(e % 2);
        const uint32_t of_column = __shfl_sync(kAllLanes, bits, column) >> Accumulator::row(0);
        rows[0] |= (of_column & 1) << column;
        rows[1] |= (of_column >> 8 & 1) << column;
      }
    }
    return PairBits(rows);
  }

 private:
  KINEMA_DEVICE int member(int row) const { return row >> plan_.shift; }
  KINEMA_DEVICE int position(int row) const { return row & ((1 << plan_.shift) - 1); }
  KINEMA_DEVICE int member_first(int row) const { return row - position(row); }
  KINEMA_DEVICE bool has(int row, int length) const { return member(row) < members_ && position(row) < length; }

  KINEMA_DEVICE int first_row(int i) const { return (plan_.list != nullptr && i < end_ ? plan_.list[i] : i) * kTile; }

  /// Whether this warp has nothing to do with a tile: its rows are past the end, or the causal mask hides them all.
  KINEMA_DEVICE bool is_hidden(int first) const {
    if (!has_own(warp_first())) return true;
    return plan_.causal && (kOwnsQueries ? first >= warp_first() + kWarpRows : first + kTile <= warp_first());
  }

  KINEMA_DEVICE bool is_valid_key(int row) const {
    return plan_.key_valid.data == nullptr || *at<bool>(plan_.key_valid, row);
  }

  /// The lowest `count` bits, for any count.
  static KINEMA_DEVICE uint32_t low_bits(int count) { return count >= 32 ? ~0U : (1U << max(count, 0)) - 1; }

  KINEMA_DEVICE PairBits visible(int first) const {
    const int other = first + lane_index();
    const uint32_t present = __ballot_sync(kAllLanes, has_other(other) && (!kOwnsQueries || is_valid_key(other)));
    uint32_t rows[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = own_row(half);
      uint32_t bits = has_own(row) && (kOwnsQueries || is_valid_key(row)) ? present : 0;
      bits &= low_bits(1 << plan_.shift) << member_first(row);
      if (plan_.causal) bits &= kOwnsQueries ? low_bits(row - first + 1) : ~low_bits(row - first);
      if (plan_.allowed != nullptr) bits = allowed_among(bits, row, first);
      rows[half] = bits;
    }
    return PairBits(rows);
  }

  /// Those of this thread's columns in `bits` that the table of blocks allows.
  KINEMA_DEVICE uint32_t allowed_among(uint32_t bits, int row, int first) const {
    const int64_t own = plan_.block.divide(row).quotient;
#pragma unroll 1
    for (int e = 0; e < 2 * Scores::kCount; ++e) {
      const int column = e / 2 * 8 + Accumulator::column(e % 2);
      const int64_t other = plan_.block.divide(first + column).quotient;
      const int64_t entry = kOwnsQueries ? own * plan_.key_blocks + other : other * plan_.key_blocks + own;
      if ((bits >> column & 1) != 0 && !plan_.allowed[entry]) bits ^= 1U << column;
    }
    return bits;
  }

  /// A bit for each of the eight keys from position `key`, a multiple of 8.
  KINEMA_DEVICE uint32_t draw(int query, int key) const {
    const Dropout& dropout = plan_.dropout;
    const int64_t number = dropout.draw.offset / 8 + query_number(query) * ((plan_.keys + 7) / 8) + key / 8;
    const RandomBits random = dropout.draw.generator()(number);
    uint32_t bits = 0;
#pragma unroll
    for (int half = 0; half < 8; ++half) bits |= uint32_t{dropout.keeps(random, half)} << half;
    return bits;
  }

  const Plan& plan_;
  int bundle_[3];
  int members_;  ///< from this bundle's first to the end of the axis
  int part_, split_, own_first_, warp_rows_;
  int begin_, end_;  ///< the other side's tiles, or their places in the list
};

}  // namespace kinema::kernels::cuda
