// Pointwise maths. The function, like the types, is a uniform branch, so a few kernels serve every call.
#include "kernels/jit/cuda_calls.h"
#include "kernels/pointwise/evaluate.cuh"

namespace kinema::kernels::cuda {
namespace {

/// A call, cut into items: runs of the last axis, of one element or one pack.
struct Items {
  static constexpr int kOut = kInputs;  ///< the output's place among the operands

  int function, rank;
  int64_t count, row_length;
  Span spans[kInputs + 1];
  double constants[kInputs];
  struct Axis {
    Divisor<int64_t> size;
    int64_t strides[kInputs + 1];
  } axes[Dims::kMax];  ///< the last comes first

  Items(const Pointwise& call, int run)
      : function(call.function), rank(call.out.sizes.size()), count(1), row_length(call.out.size(-1)) {
    for (int axis = 0; axis < rank; ++axis) {
      axes[axis].size = ceil_div(call.out.size(-1 - axis), axis == 0 ? run : 1);
      count *= axes[axis].size.value();
    }
    for (int k = 0; k <= kInputs; ++k) {
      const View& view = k == kOut ? call.out : call.inputs[k].view;
      spans[k] = view;
      if (k != kOut) constants[k] = call.inputs[k].value;
      for (int axis = 0; axis < rank; ++axis) axes[axis].strides[k] = view ? view.stride(-1 - axis) : 0;
    }
  }

  /// Finds an item's offset in each operand, and returns its position along the last axis.
  KINEMA_DEVICE int64_t locate(int64_t item, int run, int64_t (&offsets)[kInputs + 1]) const {
    const int64_t column = (rank == 1 ? item : axes[0].size.peel(item)) * run;
#pragma unroll
    for (int k = 0; k <= kInputs; ++k) offsets[k] = column * axes[0].strides[k];
#pragma unroll 1
    for (int axis = 1; axis < rank; ++axis) {
      const int64_t position = axes[axis].size.peel(item);
#pragma unroll
      for (int k = 0; k <= kInputs; ++k) offsets[k] += position * axes[axis].strides[k];
    }
    return column;
  }
};

/// Floats whose last axis is dense or broadcast.
__global__ void __launch_bounds__(kBlock) pointwise_packs_kernel(const __grid_constant__ Items items) {
  if (thread_index() >= items.count) return;
  int64_t offsets[kInputs + 1];
  const int count = pack_count(items.row_length - items.locate(thread_index(), kPack, offsets));
  const auto is_broadcast = [&](int k) { return items.axes[0].strides[k] == 0; };

  Fetched fetched[kInputs];
#pragma unroll
  for (int k = 0; k < kInputs; ++k) fetched[k] = items.spans[k].fetch(offsets[k], is_broadcast(k) ? 1 : count);
  Pack x[kInputs];
#pragma unroll
  for (int k = 0; k < kInputs; ++k) {
    x[k] = items.spans[k] ? fetched[k].values() : static_cast<float>(items.constants[k]);
    if (is_broadcast(k)) x[k] = x[k][0];
  }
  items.spans[Items::kOut].store(offsets[Items::kOut], evaluate(fn::Functions(), items.function, x), count);
}

/// Any strides and types.
template <class V>
__global__ void __launch_bounds__(kBlock) pointwise_elements_kernel(const __grid_constant__ Items items) {
  if (thread_index() >= items.count) return;
  int64_t offsets[kInputs + 1];
  items.locate(thread_index(), 1, offsets);
  V x[kInputs];
#pragma unroll
  for (int k = 0; k < kInputs; ++k) {
    x[k] = items.spans[k] ? items.spans[k].get<V>(offsets[k]) : static_cast<V>(items.constants[k]);
  }
  items.spans[Items::kOut].set(offsets[Items::kOut], evaluate(fn::Functions(), items.function, x));
}

bool has_packs(const View& view) { return view.dtype == DType::f32 || is_half(view.dtype); }

bool suits_packs(const Pointwise& call) {
  const auto suits = [](const View& view) { return !view || (has_packs(view) && view.stride(-1) <= 1); };
  return call.compute == DType::f32 && call.out.size(-1) >= kPack && call.out.stride(-1) == 1 && suits(call.out) &&
         std::all_of(call.inputs.begin(), call.inputs.end(), [&](const Operand& input) { return suits(input.view); });
}

/// A copy of floats from a view that is dense along another axis. A block turns a square of those two axes.
struct Transposition {
  static constexpr int kSide = 64;

  Items squares;  ///< an item for each square. The source's dense axis is the last but one
  int64_t columns, rows, column_stride,
      row_stride;  ///< the source's step between columns, and the output's between rows
};

__global__ void __launch_bounds__(kBlock) transpose_kernel(const __grid_constant__ Transposition plan) {
  constexpr int kSide = Transposition::kSide, kPacks = kSide / kPack, kLines = kBlock / kPacks;
  __shared__ float square[kSide][kSide + 1];
  int64_t offsets[kInputs + 1];
  const int64_t left = plan.squares.locate(blockIdx.x, kSide, offsets);
  const int64_t top =
      plan.squares.axes[1].size.divide(plan.squares.axes[0].size.divide(blockIdx.x).quotient).remainder * kSide;
  const int64_t columns = plan.columns - left, rows = plan.rows - top;
  const int along = threadIdx.x % kPacks * kPack;
#pragma unroll
  for (int column = threadIdx.x / kPacks; column < kSide; column += kLines) {
    const Pack x = plan.squares.spans[0].load(offsets[0] + column * plan.column_stride + along,
                                              column < columns ? pack_count(rows - along) : 0);
#pragma unroll
    for (int i = 0; i < kPack; ++i) square[along + i][column] = x[i];
  }
  __syncthreads();
#pragma unroll
  for (int row = threadIdx.x / kPacks; row < kSide; row += kLines) {
    plan.squares.spans[Items::kOut].store(offsets[Items::kOut] + row * plan.row_stride + along,
                                          make_pack([&](int i) { return square[row][along + i]; }),
                                          row < rows ? pack_count(columns - along) : 0);
  }
}

/// Does nothing, and says so, unless the call is such a copy, with a pack or more along both axes.
bool transpose(const Context& context, const Pointwise& call) {
  constexpr int kSide = Transposition::kSide;
  const View &from = call.inputs[0].view, &to = call.out;
  if (call.function != fn::Functions::index_of<fn::Copy>() || call.compute != DType::f32 || !from || !has_packs(from) ||
      !has_packs(to) || to.stride(-1) != 1 || from.stride(-1) <= 1 || to.size(-1) < kPack) {
    return false;
  }
  const int rank = to.sizes.size();
  for (int axis = 0; axis + 1 < rank; ++axis) {
    if (from.stride(axis) != 1 || to.size(axis) < kPack) continue;
    Items squares(call, kSide);
    std::swap(squares.axes[1], squares.axes[rank - 1 - axis]);
    Items::Axis& down = squares.axes[1];
    down.size = ceil_div(to.size(axis), kSide);
    for (int64_t& stride : down.strides) stride *= kSide;
    launch(context, transpose_kernel, {squares.count / to.size(axis) * down.size.value()},
           {squares, to.size(-1), to.size(axis), from.stride(-1), to.stride(axis)});
    return true;
  }
  return false;
}

void pointwise(const Context& context, const Pointwise& call) {
  if (transpose(context, call) || jit::run(context, call)) return;
  const bool by_packs = suits_packs(call);
  const Items items(call, by_packs ? kPack : 1);
  const auto kernel = by_packs                     ? pointwise_packs_kernel
                      : call.compute == DType::f32 ? pointwise_elements_kernel<float>
                      : call.compute == DType::f64 ? pointwise_elements_kernel<double>
                                                   : pointwise_elements_kernel<int64_t>;
  launch(context, kernel, grid_for(items.count), items);
}

/// A thread takes a pack of each half.
template <class Unit>
__global__ void __launch_bounds__(kBlock)
    gated_backward_kernel(Span dx, Span dy, Span x, int64_t rows, int64_t width, Divisor<int64_t> packs_in_row) {
  int64_t row = thread_index();
  const int64_t column = packs_in_row.peel(row) * kPack, i = 2 * row * width + column;
  if (row >= rows) return;
  const int count = pack_count(width - column);
  const Fetched fetched[] = {dy.fetch(row * width + column, count), x.fetch(i, count), x.fetch(i + width, count)};
  const Pack grad = fetched[0].values(), value = fetched[1].values(), gate = fetched[2].values();
  const Pack dvalue = make_pack([&](int k) { return Unit::apply(grad[k], gate[k]); });
  const Pack dgate = make_pack([&](int k) { return Unit::Backward::apply(grad[k] * value[k], gate[k]); });
  dx.store(i, dvalue, count);
  dx.store(i + width, dgate, count);
}

void gated_backward(const Context& context, const GatedBackward& call) {
  if (jit::run(context, call)) return;
  const int64_t rows = call.dy.size(0), width = call.dy.size(1), packs = ceil_div(width, kPack);
  const auto kernel =
      call.unit == GatedBackward::Unit::swiglu ? gated_backward_kernel<fn::Swiglu> : gated_backward_kernel<fn::Geglu>;
  launch(context, kernel, grid_for(rows * packs), call.dx, call.dy, call.x, rows, width, packs);
}

}  // namespace

void copy(const Context& context, const View& to, const View& from, bool accumulate) {
  const int function = accumulate ? fn::Functions::index_of<fn::Add>() : fn::Functions::index_of<fn::Copy>();
  pointwise(context, {function, DType::f32, to, {Operand{from}, Operand{accumulate ? to : View()}}});
}

void rectify(const Context& context, const View& view) {
  const View row = dense_view(view.data, view.dtype, {view.numel()});
  pointwise(context, {fn::Functions::index_of<fn::Relu>(), DType::f32, row, {Operand{row}}});
}

void add_pointwise(KernelTable& table) {
  table.add(pointwise);
  table.add(gated_backward);
  table.add(run_chain);
  table.add(run_batch);
}

}  // namespace kinema::kernels::cuda
