// Attention's rows in shared memory, and the two products that all of its passes are made of.
#pragma once

#include "kernels/attention/cuda_plan.cuh"
#include "kernels/common/row_products.cuh"

namespace kinema::kernels::cuda {

KINEMA_DEVICE float2 turned(float2 pair, float cosine, float sine) {
  return {pair.x * cosine - pair.y * sine, pair.y * cosine + pair.x * sine};
}

/// threadIdx.x, read anew, so that what follows from it is not computed before a loop and kept in registers through it.
KINEMA_DEVICE uint32_t thread_index_now() {
  uint32_t index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  return index;
}

/// Rows of `width` elements, padded with zeros to kSize.
template <class T, int kSize>
struct HeadTile {
  static constexpr int kRowBytes = kSize * sizeof(T);
  /// Two stages of the widest floats would not fit in 99 KiB.
  static constexpr int kStages = kRowBytes > 512 ? 1 : 2;
  /// How many blocks that own queries should fit in a multiprocessor's registers.
  static constexpr int kResidentBlocks = kRowBytes <= 256 ? 3 : 2;

  T* data;
  int width;

  KINEMA_DEVICE HeadTile from_row(int row) const { return {data + row * kSize, width}; }
  /// `column` is a multiple of kLine.
  KINEMA_DEVICE HeadTile from_column(int column) const { return {data + column, width - column}; }

  /// The 128 bytes of each row that hold `column`. Addresses in different lines then differ by constants.
  KINEMA_DEVICE SharedTile<T, kTile, kSize> line(int column) const { return {data + column / kLine<T> * kLine<T>}; }
  KINEMA_DEVICE T* at(int row, int column) const { return line(column).at(row, column % kLine<T>); }

  /// Whether a product may stop at `column`. Only the widest tiles have enough padding to pay for the branches.
  KINEMA_DEVICE bool ends_at(int column) const { return kSize > 128 && column % 32 == 0 && column >= width; }

  /// Starts copying a row, with the seven lanes beside this one.
  KINEMA_DEVICE void copy_row(int row, const T* from, bool present) const {
    const int own = threadIdx.x % 8 * kChunk<T>;
#pragma unroll
    for (int column = 0; column < kSize; column += kLine<T>) {
      copy_async(at(row, own) + column, from + own + column, present && own + column < width);
    }
  }

  /// Turns the chunks of a row that this thread copied, by that row of a rotary table.
  KINEMA_DEVICE void turn_row(int row, const float* turns, int turned_width) const {
#pragma unroll 1
    for (int chunk = thread_index_now() % 8 * kChunk<T>; chunk < turned_width; chunk += kLine<T>) {
#pragma unroll 1  // the forward pass has few registers to spare
      for (int part = 0; part < kChunk<T>; part += 4) {
        const int column = chunk + (part ^ row * 4 % kChunk<T>);  // neighbouring rows keep to different banks
        if (column >= turned_width) continue;
        const float4 turn = *reinterpret_cast<const float4*>(turns + column);
        if constexpr (sizeof(T) == 4) {
          float4& x = *reinterpret_cast<float4*>(at(row, column));
          const float2 first = turned({x.x, x.y}, turn.x, turn.y), second = turned({x.z, x.w}, turn.z, turn.w);
          x = {first.x, first.y, second.x, second.y};
        } else {
          uint2& x = *reinterpret_cast<uint2*>(at(row, column));
          const float2 first = turned(widen_pair<T>(x.x), turn.x, turn.y),
                       second = turned(widen_pair<T>(x.y), turn.z, turn.w);
          x = {narrow_pair<T>(first.x, first.y), narrow_pair<T>(second.x, second.y)};
        }
      }
    }
  }
};

/// Starts copying the block's own rows of `from`, and gives this warp's.
template <class T, int kSize, Side kSide>
KINEMA_DEVICE HeadTile<T, kSize> copy_own_rows(T* to, const Share<kSide>& share, const Rows& from) {
  const HeadTile<T, kSize> tile{to, from.width};
#pragma unroll 1
  for (int i = threadIdx.x / 8; i < share.own_rows(); i += blockDim.x / 8) {
    const int row = share.own_first() + i;
    tile.copy_row(i, share.template at<T>(from, row), share.has_own(row));
  }
  return tile.from_row(share.warp_rows());
}

/// The other side's two arrays on their way through shared memory: keys and values, or queries and dout.
template <class T, int kSize, Side kSide>
class Stages {
 public:
  using Tile = HeadTile<T, kSize>;
  static constexpr int kElements = 2 * kTile * kSize;  ///< in a stage

  KINEMA_DEVICE Stages(T* shared, const Share<kSide>& share, const Rows& left, const Rows& right)
      : shared_(shared), share_(share), left_(left), right_(right) {}

  KINEMA_DEVICE Tile left(int stage) const { return {shared_ + stage * kElements, left_.width}; }
  KINEMA_DEVICE Tile right(int stage) const { return {left(stage).from_row(kTile).data, right_.width}; }

  /// Starts copying the tile at row `first`. The whole block calls it.
  KINEMA_DEVICE void operator()(int stage, int first, bool is_later) const {
    const int own = threadIdx.x / 8, step = blockDim.x / 8;
    if (is_later && Tile::kStages == 2) {
      // The main loop's copies. Only a lone sequence has a later tile, so its rows are evenly spaced; and with two
      // warps or more, a thread's rows share their permutation.
      const T* from_left = share_.template at<T>(left_, 0) + (first + own) * left_.row_stride;
      const T* from_right = share_.template at<T>(right_, 0) + (first + own) * right_.row_stride;
      const int remaining = share_.other_length() - first - own;
#pragma unroll 1
      for (int i = 0; i < kTile;
           i += step, from_left += step * left_.row_stride, from_right += step * right_.row_stride) {
        left(stage).from_row(i).copy_row(own, from_left, i < remaining);
        right(stage).from_row(i).copy_row(own, from_right, i < remaining);
      }
    } else {
#pragma unroll 1
      for (int i = own; i < kTile; i += step) {
        left(stage).copy_row(i, share_.template at<T>(left_, first + i), share_.has_other(first + i));
        right(stage).copy_row(i, share_.template at<T>(right_, first + i), share_.has_other(first + i));
      }
    }
  }

  /// For Share::walk: applies the rotary table to the left tiles, and with the first to the block's own rows at `own`.
  /// A thread turns what it copied, so that no barrier is added.
  KINEMA_DEVICE auto turner(T* own) const {
    return [this, own](int stage, int first, bool is_later) {
      const int width = share_.turned_width();
      if (is_later) {  // a lone sequence, whose rows are its positions
#pragma unroll 1
        for (int row = first + thread_index_now() / 8; row < min(first + kTile, share_.other_length());
             row += blockDim.x / 8)
          left(stage).turn_row(row - first, share_.turns_at(row), width);
        return;
      }
#pragma unroll 1
      for (int i = threadIdx.x / 8; i < kTile; i += blockDim.x / 8) {
        if (share_.has_other(first + i)) left(stage).turn_row(i, share_.turns(first + i), width);
      }
#pragma unroll 1
      for (int i = threadIdx.x / 8; i < share_.own_rows(); i += blockDim.x / 8) {
        const int row = share_.own_first() + i;
        if (share_.has_own(row)) Tile{own}.turn_row(i, share_.turns(row), width);
      }
    };
  }

 private:
  T* shared_;
  const Share<kSide>& share_;
  const Rows &left_, &right_;
};

/// own other^T.
template <class T, int kSize>
KINEMA_DEVICE Scores scores_of(const HeadTile<T, kSize>& own, const HeadTile<T, kSize>& other) {
  Scores scores;
  if constexpr (sizeof(T) == 4) {
#pragma unroll 2
    for (int k = 0; k < own.width; k += kRowStep<T>) multiply_rows(scores.sums, own.line(0), other.line(0), k);
  } else {
#pragma unroll
    for (int k = 0; k < kSize; k += kRowStep<T>) {
      if (own.ends_at(k)) break;
      multiply_rows(scores.sums, own.line(k), other.line(k), k % kLine<T>);
    }
  }
  return scores;
}

/// A warp's 16 rows, kept in registers if there is room, which spares a third of the reads of `scores_of`.
template <class T, int kSize>
class HeldRows {
 public:
  KINEMA_DEVICE void hold(const HeadTile<T, kSize>& tile) {
    tile_ = tile;
    if constexpr (kFits) {
#pragma unroll
      for (int k = 0; k < kSize; k += 16) fragments_[k / 16] = tile.line(k).load_a(0, k % kLine<T>);
    }
  }

  KINEMA_DEVICE Scores scores(const HeadTile<T, kSize>& other) const {
    if constexpr (kFits) {
      Scores scores;
#pragma unroll
      for (int k = 0; k < kSize; k += 16) {
#pragma unroll
        for (int n = 0; n < Scores::kCount; n += 2) {
          const FragmentPairB pair = other.line(k).load_b(8 * n, k % kLine<T>);
          mma<T>(scores[n], fragments_[k / 16], pair.half[0]);
          mma<T>(scores[n + 1], fragments_[k / 16], pair.half[1]);
        }
      }
      return scores;
    } else {
      return scores_of(tile_, other);
    }
  }

 private:
  static constexpr bool kFits = sizeof(T) == 2 && kSize <= 128;

  HeadTile<T, kSize> tile_;
  FragmentA fragments_[kFits ? kSize / 16 : 1];
};

/// A warp's 16 rows of a result, kColumns wide. For floats, a thread's columns in two neighbouring accumulators are one
/// chunk, and not where mma has them. The whole warp calls each function.
template <class T, int kColumns>
class WeightedSum {
 public:
  KINEMA_DEVICE auto& sums() { return sums_; }

  /// += weights tile.
  template <int kSize>
  KINEMA_DEVICE void add(const Scores& weights, const HeadTile<T, kSize>& tile) {
    if constexpr (sizeof(T) == 4) {
#pragma unroll 1
      for (int lane = 0; lane < 4; ++lane) add_columns_of(lane, weights, tile);
    } else {
      const FragmentA left[2] = {as_fragment<T>(weights[0], weights[1]), as_fragment<T>(weights[2], weights[3])};
#pragma unroll
      for (int column = 0; column < kColumns; column += 16) {
        if (tile.ends_at(column)) break;
#pragma unroll
        for (int k = 0; k < 2; ++k) {
          const FragmentPairB pair = tile.line(column).load_b_transposed(column % kLine<T>, 16 * k);
          mma<T>(sums_[column / 8], left[k], pair.half[0]);
          mma<T>(sums_[column / 8 + 1], left[k], pair.half[1]);
        }
      }
    }
  }

  /// Multiplies the thread's upper row and its lower one.
  KINEMA_DEVICE void scale(float upper, float lower) {
#pragma unroll
    for (Accumulator& sum : sums_) sum = {{sum[0] * upper, sum[1] * upper, sum[2] * lower, sum[3] * lower}};
  }

  /// Takes a gradient back through the rotary table, if there is one. These are its columns from `first_column`.
  template <Side kSide>
  KINEMA_DEVICE void turn_back(const Share<kSide>& share, int first_column = 0) {
    if (share.turned_width() == 0) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int width = share.has_own(share.own_row(half)) ? share.turned_width() - first_column : 0;
      const float* turns = share.turns(share.own_row(half)) + first_column;
#pragma unroll
      for (int n = 0; n < kColumns / 8; ++n) {
        if (column_of(n) >= width) continue;
        const float2 turn = *reinterpret_cast<const float2*>(turns + column_of(n));
        const float2 pair = turned({sums_[n][2 * half], sums_[n][2 * half + 1]}, turn.x, -turn.y);
        sums_[n][2 * half] = pair.x;
        sums_[n][2 * half + 1] = pair.y;
      }
    }
  }

  /// Writes the columns of `out` from `first_column`. They pass through `staging`, 16 rows that no other warp uses, so
  /// that eight lanes store 128 contiguous bytes.
  template <Side kSide, int kSize>
  KINEMA_DEVICE void store(const Share<kSide>& share, const Rows& out, const HeadTile<T, kSize>& staging,
                           int first_column = 0) const {
    __syncwarp();
    stage(staging);
    __syncwarp();
    const int width = min(out.width - first_column, kColumns);
#pragma unroll 1
    for (int row = lane_index() / 8; row < kWarpRows; row += kWarp / 8) {
      if (!share.has_own(share.warp_first() + row)) continue;
      T* to = share.template at<T>(out, share.warp_first() + row) + first_column;
      if (out.is_chunked) {
        const int own = lane_index() % 8 * kChunk<T>;
#pragma unroll
        for (int column = 0; column < kColumns; column += kLine<T>) {
          if (own + column >= width) break;
          *reinterpret_cast<uint4*>(to + own + column) = *reinterpret_cast<uint4*>(staging.at(row, own) + column);
        }
      } else {
#pragma unroll 1
        for (int column = lane_index() % 8; column < width; column += 8) to[column] = *staging.at(row, column);
      }
    }
  }

  /// The same for a partial sum, as floats that lie `offset` past `out`, whose width is even.
  template <Side kSide>
  KINEMA_DEVICE void store_partial(const Share<kSide>& share, const Rows& out, int64_t offset, int first_column) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int width = share.has_own(share.own_row(half)) ? out.width - first_column : 0;
      float* to = share.template at<float>(out, share.own_row(half)) + offset + first_column;
#pragma unroll
      for (int n = 0; n < kColumns / 8; ++n) {
        const int column = column_of(n);
        if (column < width) *reinterpret_cast<float2*>(to + column) = {sums_[n][2 * half], sums_[n][2 * half + 1]};
      }
    }
  }

 private:
  /// The first of this thread's two columns in accumulator `n`.
  static KINEMA_DEVICE int column_of(int n) {
    const int own = Accumulator::column(0);
    return sizeof(T) == 4 ? n / 2 * 16 + 2 * own + n % 2 * 2 : 8 * n + own;
  }

  /// Adds the eight rows of `tile` whose weights are with `lane` of each four.
  template <int kSize>
  KINEMA_DEVICE void add_columns_of(int lane, const Scores& weights, const HeadTile<T, kSize>& tile) {
    Scores shared;
    Scores::for_each([&](int n, int i) { shared[n][i] = __shfl_sync(kAllLanes, weights[n][i], lane, 4); });
#pragma unroll
    for (int column = 0; column < kColumns; column += 16) {
      if (tile.ends_at(column)) break;
      Accumulator &left = sums_[column / 8], &right = sums_[column / 8 + 1];
#pragma unroll
      for (int e = 0; e < 2 * Scores::kCount; ++e) {
        const float4 x = *reinterpret_cast<const float4*>(
            tile.from_row(e / 2 * 8).line(column).at(2 * lane + e % 2, column % kLine<T> + lane_index() % 4 * 4));
#pragma unroll
        for (int i = 0; i < 4; i += 2) {
          const float weight = shared[e / 2][i + e % 2];
          left[i] = fmaf(weight, x.x, left[i]);
          left[i + 1] = fmaf(weight, x.y, left[i + 1]);
          right[i] = fmaf(weight, x.z, right[i]);
          right[i + 1] = fmaf(weight, x.w, right[i + 1]);
        }
      }
    }
  }

  template <int kSize>
  KINEMA_DEVICE void stage(const HeadTile<T, kSize>& staging) const {
#pragma unroll
    for (int column = 0; column < kColumns; column += 16) {
      const Accumulator &left = sums_[column / 8], &right = sums_[column / 8 + 1];
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        const auto at = [&](int offset) {
          return staging.from_row(4 * i).line(column).at(Accumulator::row(0), column % kLine<T> + offset);
        };
        const int own = Accumulator::column(0);
        if constexpr (sizeof(T) == 4) {
          *reinterpret_cast<float4*>(at(2 * own)) = {left[i], left[i + 1], right[i], right[i + 1]};
        } else {
          *reinterpret_cast<uint32_t*>(at(own)) = narrow_pair<T>(left[i], left[i + 1]);
          *reinterpret_cast<uint32_t*>(at(own + 8)) = narrow_pair<T>(right[i], right[i + 1]);
        }
      }
    }
  }

  Accumulator sums_[kColumns / 8];
};

/// Calls `f.operator()<T, kSize>()` with the problem's element type and padded head size.
template <class F>
void with_head_tile(const AttentionProblem& problem, F f) {
  const int64_t size = std::max(problem.q.size(4), problem.v.size(4));
  with_product_type(problem.q.dtype, [&]<class T>() {
    if (size <= 64) return f.template operator()<T, 64>();
    if (size <= 128) return f.template operator()<T, 128>();
    f.template operator()<T, kMaxHeadSize>();
  });
}

}  // namespace kinema::kernels::cuda
