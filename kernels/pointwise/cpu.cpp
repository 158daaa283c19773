// Pointwise maths, copies and fills.
#include "kernels/pointwise/cpu.h"

#include <algorithm>
#include <cstring>

#include "kernels/backend/cpu.h"
#include "kernels/common/parallel.h"
#include "kernels/pointwise/cpu_tiling.h"
#include "kernels/pointwise/pointwise.h"

namespace kinema::kernels::cpu {
namespace {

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

constexpr int kCopy = fn::Functions::index_of<fn::Copy>();

/// Copies and zero fills that are dense, or of long rows, go to the C library, which knows when to bypass the cache.
bool move_bytes(const Pointwise& call) {
  constexpr int64_t kLongRow = 256;
  const View &out = call.out, &in = call.inputs[0].view;
  const int rank = out.sizes.size();
  if (call.function != kCopy || rank > 2 || out.stride(-1) != 1 || (rank == 2 && out.size(1) < kLongRow)) return false;
  if (in ? in.dtype != out.dtype || in.stride(-1) != 1 : std::bit_cast<uint64_t>(call.inputs[0].value) != 0)
    return false;
  const auto move = [&](int64_t first, int64_t count) {
    void* to = address(out, first * out.stride(0));
    const size_t bytes = count * size_of(out.dtype);
    in ? std::memmove(to, address(in, first * in.stride(0)), bytes) : std::memset(to, 0, bytes);
  };
  parallel_for(out.size(0), rank == 1 ? 1 : out.size(1), [&](int64_t begin, int64_t end) {
    if (rank == 1) return move(begin, end - begin);
    for (int64_t row = begin; row < end; ++row) move(row, out.size(1));
  });
  return true;
}

void pointwise(const Context&, const Pointwise& call) {
  if (move_bytes(call)) return;
  const FunctionEntry& functions = find_entry(fn::Functions(), call.function);
  const TileFunction function = call.compute == DType::f32   ? vector_function(call.function)
                                : call.compute == DType::f64 ? functions.on_f64
                                                             : functions.on_i64;
  const std::array views{&call.out, &call.inputs[0].view, &call.inputs[1].view, &call.inputs[2].view};
  const Tiling tiling(call.out.sizes, call.compute, std::span(views).first(functions.arity + 1));
  parallel_for(tiling.counts().product(), tiling.tile_elements() * (functions.arity + 1),
               [&](int64_t begin, int64_t end) {
                 Tiling::Buffer<Tiling::kTransposedElements> buffers[4];
                 tiling.for_each_tile(begin, end, [&](const Tiling::Tile& tile) {
                   Rows operands[4] = {tiling.in_place(call.out, tile)};
                   const bool is_buffered = operands[0].data == nullptr;
                   if (is_buffered) operands[0] = {buffers[0].bytes, call.compute, tile.columns};
                   for (int k = 1; k <= functions.arity; ++k)
                     operands[k] = tiling.read(call.inputs[k - 1], tile, buffers[k]);
                   tiling.apply(function, operands, tile);
                   if (is_buffered) tiling.write(call.out, tile, operands[0]);
                 });
               });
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
  table.add(run_chain);
}

}  // namespace kinema::kernels::cpu
