#include "kernels/pointwise/cpu_tiling.h"

#include <algorithm>

#include <bit>
#include <cwchar>
#include <utility>
#include "kernels/backend/cpu.h"

namespace kinema::kernels::cpu {
namespace {

constexpr int64_t kShortSide = 16;
constexpr int64_t kShortRow = 16;  ///< shorter rows are joined, since they would not fill a vector

template <class To, class From>
void convert(To* to, int64_t to_stride, const From* from, int64_t from_stride, int64_t count) {
  const auto converted = [](From x) {
    if constexpr (std::is_class_v<To>)
      return To(static_cast<float>(x));
    else
      return static_cast<To>(x);
  };
  if (to_stride == 1 && from_stride == 0) {
    if constexpr (sizeof(To) == sizeof(wchar_t)) {  // the C library has the widest stores of this processor
      std::wmemset(reinterpret_cast<wchar_t*>(to), std::bit_cast<wchar_t>(converted(*from)), count);
    } else {
      std::fill_n(to, count, converted(*from));
    }
  } else if (to_stride == 1 && from_stride == 1) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) to[i] = converted(from[i]);
  } else {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) to[i * to_stride] = converted(from[i * from_stride]);
  }
}

/// The hardware cannot foresee short rows that lie far apart. GCC would drop a call that only prefetches.
[[gnu::always_inline]] inline void prefetch(const Rows& from, int64_t offset, int64_t rows, int64_t columns) {
  const int64_t size = size_of(from.dtype);
  for (int64_t row = 0; row < rows; ++row) {
    const char* start = static_cast<const char*>(from.data) + (offset + row * from.stride) * size;
    for (int64_t byte = 0; byte < columns * size; byte += 64) __builtin_prefetch(start + byte, 0, 2);
  }
}

/// Moves a tile between `matrix` and a dense buffer of T, with the inner loop along the longer side.
template <class T>
void exchange_as(const Tiling::Matrix& matrix, void* buffer, int64_t rows, int64_t columns, bool into_buffer) {
  const bool is_narrow = matrix.dtype == DType::f32 || is_half(matrix.dtype);
  if (std::is_same_v<T, float> && is_narrow && matrix.row_stride == 1 && matrix.column_stride > 1 && rows > 2) {
    const Rows strided{matrix.data, matrix.dtype, matrix.column_stride}, dense{buffer, DType::f32, columns};
    if (!into_buffer) return transpose_tile(strided, dense, rows, columns);
    prefetch(strided, columns * strided.stride, columns, rows);  // the next tile along the columns
    return transpose_tile(dense, strided, columns, rows);
  }
  if (matrix.row_stride == columns * matrix.column_stride) columns *= std::exchange(rows, 1);  // one line
  const bool by_rows = columns >= std::min(rows, kShortRow);
  const int64_t lines = by_rows ? rows : columns, length = by_rows ? columns : rows;
  const int64_t step = by_rows ? matrix.column_stride : matrix.row_stride, dense_step = by_rows ? 1 : columns;
  with_type(matrix.dtype, [&]<class Element>(Element) {
    for (int64_t line = 0; line < lines; ++line) {
      Element* strided =
          static_cast<Element*>(matrix.data) + line * (by_rows ? matrix.row_stride : matrix.column_stride);
      T* dense = static_cast<T*>(buffer) + line * (by_rows ? columns : 1);
      if (into_buffer) {
        convert(dense, dense_step, strided, step, length);
      } else {
        convert(strided, step, dense, dense_step, length);
      }
    }
  });
}

}  // namespace

Tiling::Tiling(const Dims& sizes, DType compute, std::span<const View* const> turning)
    : compute_(compute), counts_(sizes), row_axis_(sizes.size() - 2), columns_(sizes[-1]) {
  int64_t column_step = 0;  // of a transposed operand
  for (const View* view : turning) {
    for (int axis = 0; *view && axis + 1 < sizes.size() && view->stride(-1) > 1; ++axis) {
      if (view->stride(axis) == 1 && sizes[axis] > 1) row_axis_ = axis, column_step = view->stride(-1);
    }
  }
  rows_ = row_axis_ < 0 ? 1 : sizes[row_axis_];
  is_transposed_ = column_step > 0;
  const int64_t elements = is_transposed_ && compute == DType::f32 ? kTransposedElements : kElements;
  int64_t widest = elements;
  if (is_transposed_)
    widest /= std::min(rows_, turning[0]->stride(row_axis_) > column_step ? kShortSide : elements / kShortSide);
  tile_columns_ = columns_ <= widest ? columns_ : widest / kShortRow * kShortRow;
  tile_rows_ = std::min(rows_, elements / tile_columns_);
  is_joined_ = columns_ < kShortRow;
  counts_[-1] = ceil_div(columns_, tile_columns_);
  if (row_axis_ >= 0) counts_[row_axis_] = ceil_div(rows_, tile_rows_);
}

Rows Tiling::in_place(const View& out, const Tile& tile) const {
  const Matrix matrix = locate(out, tile);
  if (!is_usable(matrix)) return {};
  const Rows rows{matrix.data, matrix.dtype, matrix.row_stride};
  if (is_transposed_) prefetch(rows, tile.columns, tile.rows, tile.columns);
  return rows;
}

void Tiling::exchange(const Matrix& matrix, const Rows& buffer, const Tile& tile, bool into_buffer) {
  const auto move = buffer.dtype == DType::f32   ? exchange_as<float>
                    : buffer.dtype == DType::f64 ? exchange_as<double>
                                                 : exchange_as<int64_t>;
  move(matrix, buffer.data, tile.rows, tile.columns, into_buffer);
}

}  // namespace kinema::kernels::cpu
