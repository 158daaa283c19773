// The matrix product, blocked for the caches (Goto and van de Geijn, "Anatomy of High-Performance Matrix
// Multiplication", 2008). Each task packs what it needs for itself, so threads never wait for each other.
#include "kernels/gemm/cpu.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/gemm/simd_panels.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kBlockDepth = 512;                                   ///< in words
constexpr int64_t kBlockWords = kManyRegisters ? 96 << 10 : 48 << 10;  ///< of the right operand, which stays in L2
constexpr int64_t kMostTaskRows = 2048, kMostTaskColumns = 1024;

/// One axis of the product, cut into nearly equal parts that are whole `unit`s.
struct Cut {
  int64_t total, unit, length, parts;

  Cut(int64_t total, int64_t unit, int64_t most_parts)
      : total(total), unit(unit), length(round_up(ceil_div(total, most_parts), unit)), parts(ceil_div(total, length)) {}

  static Cut at_most(int64_t longest, int64_t total, int64_t unit) { return {total, unit, ceil_div(total, longest)}; }
};

/// The tasks: boxes of rows x columns x depth. Cubes pack the least for their arithmetic.
struct Tasks {
  int workers;
  int64_t batch;
  Cut rows, columns, depth;

  explicit Tasks(const Gemm& call)
      : workers(threads_for(work_of_flops(call.flops()))),
        batch(call.out.size(0)),
        rows(Cut::at_most(kMostTaskRows, call.out.size(1), kPanelRows)),
        columns(Cut::at_most(kMostTaskColumns, call.out.size(2), kPanelColumns)),
        depth(call.a.size(2), int64_t{2} * kLanes, 1) {
    // The longest side is cut further until the workers have nearly equal shares. A cut in depth costs another pass.
    for (int64_t asked[] = {rows.parts, columns.parts, 1}; 8 * round_up(count(), workers) > 9 * count();) {
      const int64_t lengths[] = {rows.length / kPanelRows * kPanelRows, columns.length, depth.length / 4};
      const auto longest = std::max_element(lengths, lengths + 3) - lengths;
      Cut& cut = longest == 0 ? rows : longest == 1 ? columns : depth;
      if (cut.length == cut.unit) break;
      cut = {cut.total, cut.unit, ++asked[longest]};
    }
  }

  int64_t count() const { return batch * rows.parts * columns.parts * depth.parts; }
};

/// Matrix `index` of a batch, as lines along `axis`.
Lines lines_of(const View& view, int64_t index, int axis) {
  const int other = 3 - axis;
  return {Span(view) + index * view.stride(0), view.stride(axis), view.size(other) == 1 ? 1 : view.stride(other),
          view.size(axis), view.size(other)};
}

Destination destination_of(const Gemm& call, int64_t index) {
  const auto& [bias, addend, activation] = call.epilogue;
  const int64_t columns = call.out.size(2);
  return Destination{call.out, columns, addend, columns, bias.as<float>(), activation == Activation::relu}.at(
      index * call.out.size(1), 0);
}

/// A worker's memory, and the loops of one task.
template <bool kPairs>
class Blocking {
 public:
  using P = Panels<kPairs>;

  Blocking(const Context& context, const Gemm& call, const Tasks& tasks)
      : depth_(Cut::at_most(kBlockDepth * P::kPerWord, tasks.depth.length, int64_t{2} * kLanes).length),
        columns_(Cut::at_most(kBlockWords / P::words(depth_) / kPanelColumns * kPanelColumns, tasks.columns.length,
                              kPanelColumns)
                     .length),
        left_size_(P::is_in_words(lines_of(call.a, 0, 1)) ? 0 : P::left_size(tasks.rows.length, depth_)),
        right_size_(P::right_size(columns_, depth_)),
        sums_size_(
            depth_ < tasks.depth.length && call.out.dtype != DType::f32 ? tasks.rows.length * tasks.columns.length : 0),
        memory_(context.scratch<float>(tasks.workers * (left_size_ + right_size_ + sums_size_))) {}

  void run(const Destination& to, const Lines& a, const Lines& b, int worker) const {
    float* const right = memory_ + worker * (left_size_ + right_size_ + sums_size_);
    // Between blocks of the depth the sums rest in f32, in the output itself if they can.
    const bool in_place = to.out.dtype() == DType::f32;
    const Span sums = in_place ? to.out : Span(right + right_size_ + left_size_);
    const int64_t sums_stride = in_place ? to.stride : b.lines;

    for (int64_t first = 0; first < a.depth; first += depth_) {
      Destination step = to;
      if (first > 0) step.addend = sums, step.addend_stride = sums_stride, step.bias = nullptr;
      if (first + depth_ < a.depth) step.out = sums, step.stride = sums_stride, step.rectify = false;
      const auto left = P::left(a.part(0, a.lines, first, depth_), right + right_size_);
      for (int64_t column = 0; column < b.lines; column += columns_) {
        const Lines block = b.part(column, columns_, first, depth_);
        P::pack_right(right, block);
        const Upcoming next = column + columns_ < b.lines ? Upcoming(b.part(column + columns_, columns_, first, depth_))
                              : first + depth_ < a.depth  ? Upcoming(b.part(0, columns_, first + depth_, depth_))
                                                          : Upcoming();
        P::multiply(step.at(0, column), left, right, block.lines, block.depth, next);
      }
    }
  }

 private:
  int64_t depth_, columns_, left_size_, right_size_, sums_size_;
  float* memory_;
};

template <bool kPairs>
void multiply_in_blocks(const Context& context, const Gemm& call) {
  const Tasks tasks(call);
  const auto& [workers, batch, rows, columns, depth] = tasks;
  const Blocking<kPairs> blocking(context, call, tasks);
  const int64_t size = call.out.numel(), m = rows.total, n = columns.total, slices = depth.parts;
  float* const partial = slices > 1 ? context.scratch<float>(slices * size) : nullptr;

  parallel_tasks(tasks.count(), workers, [&](int64_t task, int worker) HWY_ATTR {
    const auto next = [&](const Cut& cut) { return std::exchange(task, task / cut.parts) % cut.parts * cut.length; };
    const int64_t column = next(tasks.columns), row = next(tasks.rows), first = next(tasks.depth), index = task;
    const Destination to = slices == 1 ? destination_of(call, index)
                                       : Destination{partial + first / tasks.depth.length * size + index * m * n, n};
    blocking.run(to.at(row, column), lines_of(call.a, index, 1).part(row, tasks.rows.length, first, tasks.depth.length),
                 lines_of(call.b, index, 2).part(column, tasks.columns.length, first, tasks.depth.length), worker);
  });
  if (slices == 1) return;

  parallel_for(batch * m, slices * n, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      float* total = partial + row * n;
      for_each_vector(n, [&](int64_t i, int count) KINEMA_INLINE {
        Floats sum = load(total + i, count);
        for (int64_t slice = 1; slice < slices; ++slice) sum += load(total + slice * size + i, count);
        store(total + i, sum, count);
      });
      destination_of(call, 0).at(row, 0).write(total, n, 1, n);
    }
  });
}

/// out[i][j] = row i of `a` . line j of `b`, for kRows x (kLanes / kRows) of them, with vectors along the depth.
template <bool kPairs, int kRows>
void dot_products(float* out, int64_t stride, const typename Panels<kPairs>::Left& a, const Lines& b,
                  const char* ahead) {
  constexpr int kColumns = kLanes / kRows;
  const DType dtype = kPairs ? DType::bf16 : b.data.dtype(), word_type = kPairs ? DType::bf16 : DType::f32;
  Floats sums[kLanes];
#pragma GCC unroll 16
  for (Floats& sum : sums) sum = 0.0F;
  const auto step = [&](int64_t first, int64_t end) KINEMA_INLINE {
    Floats left[kRows];
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) {
      left[i] = Panels<kPairs>::along({a.data + std::min<int64_t>(i, a.rows - 1) * a.stride, word_type}, first, end);
    }
#pragma GCC unroll 16
    for (int j = 0; j < kColumns; ++j, ahead += 4 * kLanes) {
      __builtin_prefetch(ahead, 0, 2);
      const Span line = Span(b.data.data(), dtype) + std::min<int64_t>(j, b.lines - 1) * b.line_stride;
      const Floats right = Panels<kPairs>::along(line, first, end);
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i) sums[i * kColumns + j] = dot<kPairs>(left[i], right, sums[i * kColumns + j]);
    }
  };
  constexpr int64_t kStep = int64_t{kLanes} * Panels<kPairs>::kPerWord;
  int64_t first = 0;
  for (; first + kStep <= b.depth; first += kStep) step(first, first + kStep);
  if (first < b.depth) step(first, b.depth);

  float totals[kLanes];
  store(totals, sums_of_lanes(sums));
  for (int i = 0; i < kRows; ++i) std::memcpy(out + i * stride, totals + i * kColumns, sizeof(float) * kColumns);
}

/// With few rows, as in decoding, packing the weights would cost more than using them. They are read once, in place.
constexpr int64_t kFewRows = 32;

template <bool kPairs, int kRows>
void multiply_few_rows(const Context& context, const Gemm& call) {
  using P = Panels<kPairs>;
  const Lines a = lines_of(call.a, 0, 1), b = lines_of(call.b, 0, 2);
  const auto left = P::left(a, P::is_in_words(a) ? nullptr : context.scratch<float>(P::left_size(a.lines, a.depth)));
  parallel_for(ceil_div(b.lines, kLanes), kLanes * b.depth, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t first = begin * kLanes; first < std::min(end * kLanes, b.lines); first += kLanes) {
      const Lines group = b.part(first, kLanes);
      alignas(64) float sums[kFewRows * kLanes];
      for (int64_t column = 0; column < group.lines; column += kLanes / kRows) {
        const Lines lines = group.part(column, kLanes / kRows);
        const auto* ahead = static_cast<const char*>((lines.data + kLanes * b.line_stride).data());
        for (int64_t row = 0; row < a.lines; row += kRows) {
          dot_products<kPairs, kRows>(sums + row * kLanes + column, kLanes,
                                      {left.data + row * left.stride, left.stride, a.lines - row}, lines, ahead);
        }
      }
      destination_of(call, 0).at(0, first).write(sums, kLanes, a.lines, group.lines);
    }
  });
}

void gemm(const Context& context, const Gemm& call) {
  if (call.a.dtype == DType::f64) return gemm_f64(context, call);
  const int64_t rows = call.out.size(1);
  const bool few_rows = rows <= kFewRows && call.out.size(0) == 1 && call.b.stride(1) == 1;
  if (call.a.dtype == DType::bf16 && onednn::has_amx() && !few_rows) return gemm_on_matrix_units(context, call);
  with_packing(call.a.dtype, [&]<bool kPairs>(std::bool_constant<kPairs>) {
    if (!few_rows) return multiply_in_blocks<kPairs>(context, call);
    rows == 1 ? multiply_few_rows<kPairs, 1>(context, call) : multiply_few_rows<kPairs, kLanes / 4>(context, call);
  });
}

}  // namespace

void add_gemm_kernels(KernelTable& table) { table.add(gemm); }

}  // namespace kinema::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
KINEMA_CPU_FAMILY(gemm)
#endif
