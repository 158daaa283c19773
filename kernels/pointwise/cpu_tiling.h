// Pointwise work by two-dimensional tiles. An operand whose rows the arithmetic can read is used where it lies. Any
// other (strided, transposed, broadcast along its rows, of a foreign type) passes through a buffer in the L1 cache.
#pragma once

#include <span>

#include "kernels/backend/cpu.h"
#include "kernels/pointwise/cpu.h"

namespace kinema::kernels::cpu {

/// Tiles span the last axis and one other.
class Tiling {
 public:
  static constexpr int64_t kElements = 1024;
  /// A transposed tile of floats may be larger, and is longest along the lines that lie farthest apart.
  static constexpr int64_t kTransposedElements = 4096;

  struct Tile {
    Dims place;  ///< counted in tiles
    int64_t rows, columns;
  };

  template <int64_t kFloats>
  struct Buffer {
    alignas(64) std::byte bytes[kFloats * sizeof(float)];
    // What it holds, so that a broadcast operand is expanded once.
    const void* source = nullptr;
    int64_t rows = 0, columns = 0;
  };

  /// With rows along the last axis but one, or along the dense axis of any transposed view in `turning`.
  Tiling(const Dims& sizes, DType compute, std::span<const View* const> turning = {});

  /// How many tiles there are along each axis.
  const Dims& counts() const { return counts_; }
  int64_t tile_rows() const { return tile_rows_; }
  int64_t tile_elements() const { return tile_rows_ * tile_columns_; }

  template <class Body>
  void for_each_tile(int64_t begin, int64_t end, const Body& body) const {
    const int last = counts_.size() - 1;
    Tile tile{counts_};
    for (int64_t axis = last, rest = begin; axis >= 0; rest /= counts_[axis--]) tile.place[axis] = rest % counts_[axis];
    for (int64_t t = begin; t < end; ++t) {
      tile.rows = row_axis_ < 0 ? 1 : std::min(tile_rows_, rows_ - tile.place[row_axis_] * tile_rows_);
      tile.columns = std::min(tile_columns_, columns_ - tile.place[last] * tile_columns_);
      body(tile);
      for (int axis = last; axis >= 0 && ++tile.place[axis] == counts_[axis]; --axis) tile.place[axis] = 0;
    }
  }

  /// Of the tile's first element.
  int64_t offset(const Dims& strides, const Tile& tile) const;

  template <int64_t kFloats>
  Rows read(const Operand& input, const Tile& tile, Buffer<kFloats>& buffer) const {
    const Matrix matrix = input.view ? locate(input.view, tile) : Matrix{const_cast<double*>(&input.value), DType::f64};
    if (is_usable(matrix)) return {matrix.data, matrix.dtype, matrix.row_stride};
    if (buffer.source != matrix.data || buffer.rows < tile.rows || buffer.columns != tile.columns) {
      exchange(matrix, {buffer.bytes, compute_}, tile, /*into_buffer=*/true);
      buffer.source = matrix.data, buffer.rows = tile.rows, buffer.columns = tile.columns;
    }
    return {buffer.bytes, compute_, tile.columns};
  }

  /// The rows of `out` if they can be written where they lie, and otherwise none.
  Rows in_place(const View& out, const Tile& tile) const;
  /// From a dense buffer.
  void write(const View& out, const Tile& tile, const Rows& buffer) const {
    exchange(locate(out, tile), buffer, tile, /*into_buffer=*/false);
  }

  void apply(TileFunction function, const Rows* operands, const Tile& tile) const {
    function(operands, is_joined_ ? 1 : tile.rows, is_joined_ ? tile.rows * tile.columns : tile.columns);
  }

  struct Matrix {
    void* data;
    DType dtype;
    int64_t row_stride = 0, column_stride = 0;
  };

 private:
  Matrix locate(const View& view, const Tile& tile) const;
  bool is_usable(const Matrix& matrix) const;
  static void exchange(const Matrix& matrix, const Rows& buffer, const Tile& tile, bool into_buffer);

  DType compute_;
  Dims counts_;
  int row_axis_;  ///< -1 if there is only one axis
  int64_t rows_, columns_, tile_rows_, tile_columns_;
  bool is_joined_, is_transposed_;
};

inline int64_t Tiling::offset(const Dims& strides, const Tile& tile) const {
  const int last = counts_.size() - 1;
  int64_t offset = 0;
  for (int axis = 0; axis <= last; ++axis) {
    offset += tile.place[axis] * strides[axis] * (axis == last ? tile_columns_ : axis == row_axis_ ? tile_rows_ : 1);
  }
  return offset;
}

inline Tiling::Matrix Tiling::locate(const View& view, const Tile& tile) const {
  return {address(view, offset(view.strides, tile)), view.dtype, row_axis_ < 0 ? 0 : view.stride(row_axis_),
          view.stride(-1)};
}

inline bool Tiling::is_usable(const Matrix& matrix) const {
  const bool is_readable = matrix.dtype == compute_ || (compute_ == DType::f32 && is_half(matrix.dtype));
  return is_readable && matrix.column_stride == 1 && (!is_joined_ || rows_ == 1 || matrix.row_stride == columns_);
}

}  // namespace kinema::kernels::cpu
