// Pointwise maths by two-dimensional tiles. An operand whose rows the arithmetic can read is used where it lies. Any
// other (strided, transposed, broadcast along its rows, of a foreign type) passes through a buffer in the L1 cache.
#include "kernels/pointwise/cpu.h"

#include <algorithm>
#include <cstring>

#include "kernels/backend/cpu.h"
#include "kernels/common/parallel.h"
#include "kernels/pointwise/pointwise.h"

namespace kinema::kernels::cpu {
namespace {

constexpr int64_t kTileElements = 1024;
/// A transposed tile of floats is larger, and longest along the lines that lie farthest apart.
constexpr int64_t kTransposedElements = 4096, kShortSide = 16;
constexpr int64_t kShortRow = 16;  ///< shorter rows are joined, since they would not fill a vector
constexpr int kMaxOperands = 4;

template <class F, class T>
void apply_to_scalars(const Rows* operands, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    const auto at = [&](int k) { return static_cast<T*>(operands[k].data) + row * operands[k].stride; };
    for (int64_t i = 0; i < columns; ++i) {
      if constexpr (F::kArity == 1) {
        at(0)[i] = F::apply(at(1)[i]);
      } else if constexpr (F::kArity == 2) {
        at(0)[i] = F::apply(at(1)[i], at(2)[i]);
      } else {
        at(0)[i] = F::apply(at(1)[i], at(2)[i], at(3)[i]);
      }
    }
  }
}

struct FunctionEntry {
  int arity;
  TileFunction on_f64, on_i64;
};

template <class F>
constexpr FunctionEntry entry() {
  if constexpr (F::kIntegers) return {F::kArity, apply_to_scalars<F, double>, apply_to_scalars<F, int64_t>};
  return {F::kArity, apply_to_scalars<F, double>, nullptr};
}

template <class... F>
const FunctionEntry& find_entry(TypeList<F...>, int function) {
  static constexpr FunctionEntry kTable[] = {entry<F>()...};
  return kTable[function];
}

struct Matrix {
  void* data;
  DType dtype;
  int64_t row_stride, column_stride;
};

template <class To, class From>
void convert(To* to, int64_t to_stride, const From* from, int64_t from_stride, int64_t count) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) {
    if constexpr (std::is_class_v<To>) {
      to[i * to_stride] = To(static_cast<float>(from[i * from_stride]));
    } else {
      to[i * to_stride] = static_cast<To>(from[i * from_stride]);
    }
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
void exchange(const Matrix& matrix, void* buffer, int64_t rows, int64_t columns, bool into_buffer) {
  const bool is_narrow = matrix.dtype == DType::f32 || is_half(matrix.dtype);
  if (std::is_same_v<T, float> && is_narrow && matrix.row_stride == 1 && matrix.column_stride > 1 && rows > 2) {
    const Rows strided{matrix.data, matrix.dtype, matrix.column_stride}, dense{buffer, DType::f32, columns};
    if (!into_buffer) return transpose_tile(strided, dense, rows, columns);
    prefetch(strided, columns * strided.stride, columns, rows);  // the next tile along the columns
    return transpose_tile(dense, strided, columns, rows);
  }
  const bool by_rows = columns >= rows;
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

/// Tiles span the last axis and one other, `row_axis_`.
class Tiling {
 public:
  explicit Tiling(const Pointwise& call) : compute_(call.compute), sizes_(call.out.sizes) {
    const FunctionEntry& functions = find_entry(fn::Functions(), call.function);
    function_ = compute_ == DType::f32   ? vector_function(call.function)
                : compute_ == DType::f64 ? functions.on_f64
                                         : functions.on_i64;
    exchange_ = compute_ == DType::f32   ? exchange<float>
                : compute_ == DType::f64 ? exchange<double>
                                         : exchange<int64_t>;
    count_ = functions.arity + 1;
    views_[0] = &call.out;
    for (int k = 1; k < count_; ++k) {
      views_[k] = call.inputs[k - 1].view ? &call.inputs[k - 1].view : nullptr;
      constants_[k] = &call.inputs[k - 1].value;
    }

    const int last = sizes_.size() - 1;
    row_axis_ = last - 1;
    int64_t column_step = 0;  // of a transposed operand
    for (int k = 0; k < count_; ++k) {
      for (int axis = 0; axis < last && stride(k, last) > 1; ++axis) {
        if (stride(k, axis) == 1 && sizes_[axis] > 1) row_axis_ = axis, column_step = stride(k, last);
      }
    }
    rows_ = row_axis_ < 0 ? 1 : sizes_[row_axis_];
    columns_ = sizes_[last];
    transposed_ = column_step > 0;
    const int64_t elements = transposed_ && compute_ == DType::f32 ? kTransposedElements : kTileElements;
    const int64_t tallest = stride(0, row_axis_) > column_step ? kShortSide : elements / kShortSide;
    const int64_t widest = elements / (transposed_ ? std::min(rows_, tallest) : 1);
    tile_columns_ = columns_ <= widest ? columns_ : widest / kShortRow * kShortRow;
    tile_rows_ = std::min(rows_, elements / tile_columns_);
    joined_ = columns_ < kShortRow;
    sizes_[last] = ceil_div(columns_, tile_columns_);
    if (row_axis_ >= 0) sizes_[row_axis_] = ceil_div(rows_, tile_rows_);
  }

  int64_t tiles() const { return sizes_.product(); }
  int64_t tile_work() const { return tile_rows_ * tile_columns_ * count_; }

  void run(int64_t begin, int64_t end) const {
    alignas(64) std::byte buffers[kMaxOperands][kTransposedElements * sizeof(float)];
    // What each buffer holds, so that a broadcast operand is expanded once.
    struct Held {
      const void* source = nullptr;
      int64_t rows = 0, columns = 0;
    } held[kMaxOperands];

    const int last = sizes_.size() - 1;
    Dims tile = sizes_;
    for (int64_t axis = last, rest = begin; axis >= 0; rest /= sizes_[axis--]) tile[axis] = rest % sizes_[axis];

    for (int64_t t = begin; t < end; ++t) {
      const int64_t rows = row_axis_ < 0 ? 1 : std::min(tile_rows_, rows_ - tile[row_axis_] * tile_rows_);
      const int64_t columns = std::min(tile_columns_, columns_ - tile[last] * tile_columns_);
      Rows operands[kMaxOperands];
      for (int k = 0; k < count_; ++k) {
        const Matrix matrix = locate(k, tile);
        if (usable(matrix)) {
          operands[k] = {matrix.data, matrix.dtype, matrix.row_stride};
          continue;
        }
        operands[k] = {buffers[k], compute_, columns};
        if (k > 0 && (held[k].source != matrix.data || held[k].rows < rows || held[k].columns != columns)) {
          exchange_(matrix, buffers[k], rows, columns, true);
          held[k] = {matrix.data, rows, columns};
        }
      }
      if (transposed_ && operands[0].data != buffers[0]) prefetch(operands[0], columns, rows, columns);
      function_(operands, joined_ ? 1 : rows, joined_ ? rows * columns : columns);
      if (operands[0].data == buffers[0]) exchange_(locate(0, tile), buffers[0], rows, columns, false);
      for (int axis = last; axis >= 0 && ++tile[axis] == sizes_[axis]; --axis) tile[axis] = 0;
    }
  }

 private:
  int64_t stride(int k, int axis) const { return views_[k] != nullptr && axis >= 0 ? views_[k]->stride(axis) : 0; }

  Matrix locate(int k, const Dims& tile) const {
    if (views_[k] == nullptr) return {const_cast<double*>(constants_[k]), DType::f64, 0, 0};
    const int last = tile.size() - 1;
    int64_t offset = 0;
    for (int axis = 0; axis <= last; ++axis) {
      offset += tile[axis] * stride(k, axis) * (axis == last ? tile_columns_ : axis == row_axis_ ? tile_rows_ : 1);
    }
    return {address(*views_[k], offset), views_[k]->dtype, stride(k, row_axis_), stride(k, last)};
  }

  bool usable(const Matrix& matrix) const {
    const bool readable = matrix.dtype == compute_ || (compute_ == DType::f32 && is_half(matrix.dtype));
    return readable && matrix.column_stride == 1 && (!joined_ || rows_ == 1 || matrix.row_stride == columns_);
  }

  DType compute_;
  TileFunction function_;
  decltype(&exchange<float>) exchange_;
  int count_;
  const View* views_[kMaxOperands] = {};  ///< the output, then the inputs; null for a constant
  const double* constants_[kMaxOperands] = {};
  Dims sizes_;    ///< counted in tiles
  int row_axis_;  ///< -1 if there is only one axis
  int64_t rows_, columns_, tile_rows_, tile_columns_;
  bool joined_, transposed_;
};

constexpr int kCopy = fn::Functions::index_of<fn::Copy>();

/// Dense copies and zero fills go to the C library, which knows when to bypass the cache.
bool move_bytes(const Pointwise& call) {
  const View &out = call.out, &in = call.inputs[0].view;
  if (call.function != kCopy || out.sizes.size() != 1 || out.stride(0) != 1) return false;
  if (in ? in.dtype != out.dtype || in.stride(0) != 1 : std::bit_cast<uint64_t>(call.inputs[0].value) != 0)
    return false;
  parallel_for(out.size(0), 1, [&](int64_t begin, int64_t end) {
    const size_t bytes = (end - begin) * size_of(out.dtype);
    if (in) {
      std::memmove(address(out, begin), address(in, begin), bytes);
    } else {
      std::memset(address(out, begin), 0, bytes);
    }
  });
  return true;
}

void pointwise(const Context&, const Pointwise& call) {
  if (move_bytes(call)) return;
  const Tiling tiling(call);
  parallel_for(tiling.tiles(), tiling.tile_work(), [&](int64_t begin, int64_t end) { tiling.run(begin, end); });
}

/// The axes of `view`, from the largest stride to the smallest.
Dims axes_in_memory_order(const View& view) {
  Dims axes;
  for (int axis = 0; axis < view.sizes.size(); ++axis) {
    int position = axis;
    while (position > 0 && view.stride(static_cast<int>(axes[position - 1])) < view.stride(axis)) --position;
    axes.insert(position, axis);
  }
  return axes;
}

}  // namespace

void copy(const View& to, const View& from, bool accumulate) {
  View out{to.data, to.dtype, {1}, {1}}, in{from.data, from.dtype, {1}, {1}};
  for (int64_t axis : axes_in_memory_order(to)) {
    const int64_t size = to.sizes[axis], out_stride = to.strides[axis], in_stride = from.strides[axis];
    if (size == 1) continue;
    if (out.size(-1) == 1 || (out.stride(-1) == size * out_stride && in.stride(-1) == size * in_stride)) {
      out.sizes[-1] *= size;
      out.strides[-1] = out_stride;
      in.strides[-1] = in_stride;
    } else {
      out.sizes.push_back(size);
      out.strides.push_back(out_stride);
      in.strides.push_back(in_stride);
    }
  }
  in.sizes = out.sizes;
  const int function = accumulate ? fn::Functions::index_of<fn::Add>() : kCopy;
  pointwise({}, {function, to.dtype == DType::f64 ? DType::f64 : DType::f32, out, {Operand{in}, Operand{out}}});
}

void rectify(const View& view) {
  const View row = dense_view(view.data, view.dtype, {view.numel()});
  pointwise({}, {fn::Functions::index_of<fn::Relu>(), DType::f32, row, {Operand{row}}});
}

View dense_copy(const Context& context, const View& view) {
  const View dense = context.scratch(view.dtype, view.sizes);
  copy(dense, view);
  return dense;
}

View widen(const Context& context, const View& view) {
  if (view.dtype == DType::f32) return view;
  View wide = view, distinct = view;  // a broadcast axis stays one
  const Dims axes = axes_in_memory_order(view);
  int64_t elements = 1;
  for (int i = axes.size() - 1; i >= 0; --i) {
    if (view.strides[axes[i]] == 0) distinct.sizes[axes[i]] = 1;
    wide.strides[axes[i]] = view.strides[axes[i]] == 0 ? 0 : elements;
    elements *= distinct.sizes[axes[i]];
  }
  wide.data = context.scratch<float>(elements);
  wide.dtype = DType::f32;
  copy({wide.data, wide.dtype, distinct.sizes, wide.strides}, distinct);
  return wide;
}

void add_pointwise(KernelTable& table) {
  table.add(pointwise);
  table.add(gated_backward);
}

}  // namespace kinema::kernels::cpu
