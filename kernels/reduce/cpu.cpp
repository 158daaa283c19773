// Sums of f32, bf16 and f16 add short pieces in vectors of f32, and the pieces in f64.
#include "kernels/reduce/cpu.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduce/cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kPieceTerms = 16;  ///< how many terms one f32 lane adds. The error grows as its square root.
constexpr int64_t kBand = 4096;      ///< columns summed at once: their accumulators stay in the L1 cache
constexpr int64_t kRowsAtOnce = 4;   ///< added to an accumulator between its load and its store

HWY_INLINE Floats add_term(Floats sum, Floats x, bool square) { return square ? multiply_add(x, x, sum) : sum + x; }

double sum_run(Span in, int64_t n, bool square) {
  constexpr int64_t kPiece = 2 * kPieceTerms * kLanes;
  double total = 0;
  for (int64_t start = 0; start < n; start += kPiece) {
    const int64_t end = std::min(n, start + kPiece);
    Floats even = 0.0F, odd = 0.0F;
    int64_t i = start;
    for (; i + 2 * kLanes <= end; i += 2 * kLanes) {
      even = add_term(even, in.load(i), square);
      odd = add_term(odd, in.load(i + kLanes), square);
    }
    for_each_vector(end - i,
                    [&](int64_t j, int count) KINEMA_INLINE { even = add_term(even, in.load(i + j, count), square); });
    total += sum_of_lanes(even + odd);
  }
  return total;
}

/// sums[c] = the sum over the rows of in[row * stride + c], for at most kBand columns.
void sum_columns(double* sums, Span in, int64_t rows, int64_t columns, int64_t stride, bool square) {
  // Narrow rows that follow each other are taken kLanes at a time, to fill the vectors.
  const int64_t fold = columns == stride && columns < kLanes && rows > kLanes ? kLanes : 1;
  alignas(64) float piece[kBand];
  std::fill_n(sums, columns, 0.0);
  for (int64_t start = 0; start < rows; start += kPieceTerms * fold) {
    const int64_t end = std::min(rows, start + kPieceTerms * fold);
    std::fill_n(piece, round_up(columns * fold, kLanes), 0.0F);
    int64_t row = start;
    for (; fold == 1 && row + kRowsAtOnce <= end; row += kRowsAtOnce) {
      for_each_vector(columns, all_usual(in), [&](int64_t i, int count) KINEMA_INLINE {
        Floats sum = load(piece + i);
#pragma GCC unroll 4
        for (int64_t j = row; j < row + kRowsAtOnce; ++j) {
          in.prefetch((j + kRowsAtOnce - 1) * stride + i);
          sum = add_term(sum, in.load(j * stride + i, count), square);
        }
        store(piece + i, sum);
      });
    }
    for (; row < end; row += fold) {
      for_each_vector(columns * std::min(fold, end - row), [&](int64_t i, int count) KINEMA_INLINE {
        in.prefetch(row * stride + i);
        store(piece + i, add_term(load(piece + i), in.load(row * stride + i, count), square));
      });
    }
    for (int64_t part = 0; part < fold; ++part) {
#pragma omp simd
      for (int64_t i = 0; i < columns; ++i) sums[i] += piece[part * columns + i];
    }
  }
}

/// The last vector of a row overlaps the one before it.
HWY_INLINE Floats load_within(Span in, int64_t i, int64_t n) { return in.load(std::min(i, n - kLanes)); }

/// The largest of sign * in[i], or a NaN if there is one. There are at least kLanes.
float top_of(Span in, int64_t n, float sign) {
  Floats even = -kInfinity, odd = -kInfinity;
  Mask are_numbers = first_lanes(kLanes);
  for (int64_t i = 0; i < n; i += 2 * kLanes) {
    const Floats a = load_within(in, i, n) * sign, b = load_within(in, i + kLanes, n) * sign;
    even = max(even, a);
    odd = max(odd, b);
    are_numbers = hn::And(are_numbers, hn::And(a == a, b == b));
  }
  return hn::AllTrue(FloatTag(), are_numbers) ? max_of_lanes(max(even, odd)) : std::numeric_limits<float>::quiet_NaN();
}

/// The first position of `value`, which is there, and may be a NaN.
int64_t position_of(Span in, int64_t n, float value) {
  const bool is_nan = std::isnan(value);
  for (int64_t i = 0;; i += kLanes) {
    const Floats x = load_within(in, i, n);
    if (const intptr_t lane = hn::FindFirstTrue(FloatTag(), is_nan ? hn::Not(x == x) : x == value); lane >= 0)
      return std::min(i, n - kLanes) + lane;
  }
}

void extremes_of_rows(const Reduce& call) {
  const int64_t n = call.in.size(1);
  const float sign = call.kind == Reduction::max || call.kind == Reduction::argmax ? 1 : -1;
  const bool wants_value = call.kind == Reduction::max || call.kind == Reduction::min;
  parallel_for(call.in.size(0), n, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      const Span in = Span(call.in) + row * n;
      const float extreme = sign * top_of(in, n, sign);
      const double result = wants_value ? double{extreme} : static_cast<double>(position_of(in, n, extreme));
      write_sums(call, row, &result, 1);
    }
  });
}

void reduce(const Context& context, const Reduce& call) {
  const bool square = call.kind == Reduction::sum_of_squares;
  const bool has_long_rows = call.in.dtype <= DType::f16 && call.in.size(2) == 1 && call.in.size(1) >= kLanes;
  if (call.kind != Reduction::sum && !square && has_long_rows) return extremes_of_rows(call);
  if ((call.kind != Reduction::sum && !square) || call.in.dtype > DType::f16) return reduce_scalars(call);

  // A long axis is cut into parts, by the shape alone, until there are enough tasks for any number of threads.
  constexpr int64_t kEnoughTasks = 128, kPartElements = 1 << 16;
  const int64_t outer = call.in.size(0), n = call.in.size(1), inner = call.in.size(2);
  const int64_t bands = ceil_div(inner, kBand), band = std::min(inner, kBand);
  const int64_t part_rows = std::max(ceil_div(n, ceil_div(kEnoughTasks, outer * bands)), kPartElements / band);
  const int64_t parts = std::max<int64_t>(1, ceil_div(n, part_rows));
  double* partial = parts > 1 ? context.scratch<double>(parts * outer * inner) : nullptr;

  parallel_for(parts * outer * bands, std::min(n, part_rows) * band, [&](int64_t begin, int64_t end) HWY_ATTR {
    double sums[kBand];
    for (int64_t task = begin; task < end; ++task) {
      const int64_t column = task % bands * kBand, o = task / bands % outer, part = task / bands / outer;
      const int64_t rows = std::min(part_rows, n - part * part_rows), columns = std::min(kBand, inner - column);
      const Span in = Span(call.in) + ((o * n + part * part_rows) * inner + column);
      double* to = parts > 1 ? partial + (part * outer + o) * inner + column : sums;
      if (inner == 1) {
        *to = sum_run(in, rows, square);
      } else {
        sum_columns(to, in, rows, columns, inner, square);
      }
      if (parts == 1) write_sums(call, o * inner + column, sums, columns);
    }
  });
  if (parts == 1) return;
  for (int64_t part = 1; part < parts; ++part) {
    for (int64_t i = 0; i < outer * inner; ++i) partial[i] += partial[part * outer * inner + i];
  }
  write_sums(call, 0, partial, outer * inner);
}

}  // namespace

void add_reduce_kernels(KernelTable& table) { table.add(reduce); }

}  // namespace kinema::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
KINEMA_CPU_FAMILY(reduce)
#endif
