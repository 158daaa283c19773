// Reductions. A long axis is cut into pieces, whose results go to scratch memory and are reduced in their turn.
// Sums of f32, bf16 and f16 move packs, and so do searches along their rows; the rest goes an element at a time.
#include "kernels/common/columns.cuh"
#include "kernels/common/warp.cuh"
#include "kernels/jit/cuda_calls.h"
#include "kernels/reduce/reduce.h"

namespace kinema::kernels::cuda {
namespace {

/// What a pass does with its terms and its sums.
struct Summation {
  Span out, in;
  bool square, accumulate;
  double scale;

  explicit Summation(const Reduce& call)
      : out(call.out),
        in(call.in),
        square(call.kind == Reduction::sum_of_squares),
        accumulate(call.accumulate),
        scale(call.scale) {}

  template <class V>
  KINEMA_DEVICE V term(const V& x) const {
    return square ? x * x : x;
  }

  template <class V>
  KINEMA_DEVICE void write(int64_t i, V sum) const {
    if constexpr (std::is_floating_point_v<V>) sum *= static_cast<V>(scale);
    out.set(i, accumulate ? sum + out.get<V>(i) : sum);
  }
};

__global__ void __launch_bounds__(kBlock) sum_columns_kernel(Summation summation, Columns columns) {
  const Columns::Strip strip = columns.strip();
  Pack sum = 0;
  strip.for_each_row<4>([&](int64_t offset, int count) { return summation.in.fetch(offset, count); },
                        [&](int64_t, const Fetched& x) { sum += summation.term(x.values()); });
  sum = columns.total(sum) * static_cast<float>(summation.scale);
  if (!strip.leads) return;
  if (summation.accumulate) sum += summation.out.load(columns.slot(strip), strip.count);
  summation.out.store(columns.slot(strip), sum, strip.count);
}

/// [outer, n, inner] cut along n, with a team for each element of [outer, pieces, inner].
struct Pieces {
  struct Piece {
    int64_t origin;      ///< the offset of position 0
    int64_t begin, end;  ///< positions along n; none for a team past the last result
  };

  Teams teams;
  int64_t n, length, results;
  Divisor<int64_t> inner, count;

  /// A thread reads `run` neighbours at a time.
  Pieces(const View& in, int run) : teams(1), n(in.size(1)), inner(in.size(2)) {
    const int64_t lines = in.size(0) * in.size(2);
    const bool fills_gpu_across = in.size(2) >= kWarp && lines >= 1 << 16;
    if (!fills_gpu_across) teams = Teams(ceil_div(n, 4 * run));
    length = int64_t{teams.size()} * (fills_gpu_across ? 1024 : 16 * run);
    count = ceil_div(n, length);
    results = lines * count.value();
  }

  KINEMA_DEVICE Piece piece() const {
    int64_t index = teams.index();
    if (index >= results) return {};
    const int64_t column = inner.peel(index), begin = count.peel(index) * length;
    return {index * n * inner.value() + column, begin, min(n, begin + length)};
  }

  KINEMA_DEVICE bool leads() const { return teams.member() == 0 && teams.index() < results; }
};

__global__ void __launch_bounds__(kBlock) sum_rows_kernel(Summation summation, Pieces pieces) {
  constexpr int kAhead = 4;
  const Pieces::Piece piece = pieces.piece();
  const int step = pieces.teams.size() * kPack;
  Pack sum = 0;
  for (int64_t i = piece.begin + pieces.teams.member() * kPack; i < piece.end; i += kAhead * step) {
    Fetched x[kAhead];
#pragma unroll
    for (int k = 0; k < kAhead; ++k) {
      x[k] = summation.in.fetch(piece.origin + i + k * step, pack_count(piece.end - i - k * step));
    }
#pragma unroll
    for (int k = 0; k < kAhead; ++k) sum += summation.term(x[k].values());
  }
  const float total = pieces.teams.reduce(sum_of(sum));
  if (pieces.leads()) summation.write(pieces.teams.index(), total);
}

template <class V>
__global__ void __launch_bounds__(kBlock) sum_elements_kernel(Summation summation, Pieces pieces) {
  const Pieces::Piece piece = pieces.piece();
  V sum = 0;
#pragma unroll 1
  for (int64_t i = piece.begin + pieces.teams.member(); i < piece.end; i += pieces.teams.size()) {
    sum += summation.term(summation.in.get<V>(piece.origin + i * pieces.inner.value()));
  }
  sum = pieces.teams.reduce(sum);
  if (pieces.leads()) summation.write(pieces.teams.index(), sum);
}

/// The values and positions that a search reads or writes. Where it reads no positions, they count from 0.
struct Candidates {
  Span values;
  int64_t* positions;
};

/// V is double, which holds every float, or int64_t; or float, for rows without positions, which are read as packs.
template <class V>
__global__ void __launch_bounds__(kBlock) extreme_kernel(Candidates out, Candidates in, bool largest, Pieces pieces) {
  struct Candidate {
    V value;
    int64_t position;  ///< negative for none
  };
  const auto better = [=](Candidate a, Candidate b) {
    if (a.position < 0 || b.position < 0) return a.position < 0 ? b : a;
    const Candidate early = a.position < b.position ? a : b, late = a.position < b.position ? b : a;
    const bool holds = early.value != early.value || (largest ? late.value <= early.value : late.value >= early.value);
    return holds ? early : late;
  };

  const Pieces::Piece piece = pieces.piece();
  Candidate best{0, -1};
  constexpr int kRun = std::is_same_v<V, float> ? kPack : 1;
#pragma unroll 1
  for (int64_t i = piece.begin + pieces.teams.member() * kRun; i < piece.end; i += pieces.teams.size() * kRun) {
    const int64_t offset = piece.origin + i * pieces.inner.value();
    if constexpr (kRun == 1) {
      best = better(best, {in.values.get<V>(offset), in.positions != nullptr ? in.positions[offset] : i});
    } else {
      const int count = pack_count(piece.end - i);
      const Pack x = in.values.load(offset, count);
#pragma unroll
      for (int k = 0; k < kPack; ++k) best = better(best, {x[k], k < count ? i + k : -1});
    }
  }
  best = pieces.teams.reduce(best, better);
  if (!pieces.leads()) return;
  if (out.values) out.values.set(pieces.teams.index(), best.value);
  if (out.positions != nullptr) out.positions[pieces.teams.index()] = best.position;
}

void find_extremes(const Context& context, const Candidates& out, const View& values, int64_t* positions,
                   bool largest) {
  const bool by_packs =
      (values.dtype == DType::f32 || is_half(values.dtype)) && values.size(2) == 1 && positions == nullptr;
  const Pieces pieces(values, by_packs ? kPack : 1);
  const auto kernel = by_packs                    ? extreme_kernel<float>
                      : is_floating(values.dtype) ? extreme_kernel<double>
                                                  : extreme_kernel<int64_t>;
  const Grid grid = pieces.teams.grid(pieces.results);
  if (pieces.count.value() == 1) return launch(context, kernel, grid, out, {values, positions}, largest, pieces);
  const View winners = context.scratch(values.dtype, values.sizes.with(1, pieces.count.value()));
  auto* places = context.scratch<int64_t>(pieces.results);
  launch(context, kernel, grid, {winners, places}, {values, positions}, largest, pieces);
  find_extremes(context, out, winners, places, largest);
}

void add_up(const Context& context, const Reduce& call) {
  if (jit::run(context, call)) return;
  const View& in = call.in;
  const DType wide = !is_floating(in.dtype) ? DType::i64 : in.dtype == DType::f64 ? DType::f64 : DType::f32;
  const auto run = [&](int64_t pieces, auto kernel, const Grid& grid, const auto& cut) {
    if (pieces == 1) return launch(context, kernel, grid, Summation(call), cut);
    const View partial = context.scratch(wide, in.sizes.with(1, pieces));
    launch(context, kernel, grid, Summation({call.kind, partial, in}), cut);
    add_up(context, {Reduction::sum, call.out, partial, call.scale, call.accumulate});
  };

  const bool by_packs = wide == DType::f32 && (call.out.dtype == DType::f32 || is_half(call.out.dtype));
  if (by_packs && in.size(2) > 1) {
    const Columns columns(in.size(0), in.size(1), in.size(2));
    return run(columns.pieces(), sum_columns_kernel, columns.grid(), columns);
  }
  const Pieces pieces(in, by_packs ? kPack : 1);
  const auto kernel = by_packs             ? sum_rows_kernel
                      : wide == DType::i64 ? sum_elements_kernel<int64_t>
                                           : sum_elements_kernel<double>;
  run(pieces.count.value(), kernel, pieces.teams.grid(pieces.results), pieces);
}

void reduce(const Context& context, const Reduce& call) {
  const Reduction kind = call.kind;
  if (kind == Reduction::sum || kind == Reduction::sum_of_squares) return add_up(context, call);
  const bool wants_positions = kind == Reduction::argmax || kind == Reduction::argmin;
  const Candidates out = wants_positions ? Candidates{{}, call.out.as<int64_t>()} : Candidates{call.out, nullptr};
  find_extremes(context, out, call.in, nullptr, kind == Reduction::max || kind == Reduction::argmax);
}

}  // namespace

void sum_parts(const Context& context, const View& out, float* parts, int64_t groups, int64_t count, bool accumulate) {
  const int64_t width = out.numel() / groups;
  add_up(context, {Reduction::sum, dense_view(out.data, out.dtype, {groups, width}),
                   dense_view(parts, DType::f32, {groups, count, width}), 1, accumulate});
}

void add_reduce(KernelTable& table) { table.add(reduce); }

}  // namespace kinema::kernels::cuda
