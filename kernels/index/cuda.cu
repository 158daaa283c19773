// Gathers, scatters and segment sums.
#include "kernels/common/pack.cuh"
#include "kernels/common/warp.cuh"
#include "kernels/index/index.h"

namespace kinema::kernels::cuda {
namespace {

/// [outer, n] of row numbers.
struct Index {
  const int64_t* data;
  int64_t outer_stride, stride, n, rows;

  Index(const View& index, int64_t rows)
      : data(index.as<int64_t>()),
        outer_stride(index.stride(0)),
        stride(index.stride(1)),
        n(index.size(1)),
        rows(rows) {}

  /// Negative if out of range.
  KINEMA_DEVICE int64_t operator()(int64_t o, int64_t j) const {
    const int64_t row = data[o * outer_stride + j * stride];
    return row < rows ? row : -1;
  }
};

/// A row, in units of the widest access that its size and address allow.
struct RowMove {
  char *listed, *table;
  bool gathers;
  int unit_bytes;
  int64_t units;
  Divisor<int64_t> width, n;
};

__global__ void __launch_bounds__(kBlock) move_rows_kernel(RowMove move, Index index) {
  const int64_t unit = thread_index();
  if (unit >= move.units) return;
  int64_t o = unit;
  const int64_t column = move.width.peel(o), j = move.n.peel(o), row = index(o, j);
  const auto move_as = [&]<class Unit>(Unit ones) {
    Unit* listed = reinterpret_cast<Unit*>(move.listed) + unit;
    Unit* table = reinterpret_cast<Unit*>(move.table) + (o * index.rows + row) * move.width.value() + column;
    if (row >= 0) *(move.gathers ? listed : table) = Unit(*(move.gathers ? table : listed));
    if (row < 0 && move.gathers) *listed = ones;
  };
  switch (move.unit_bytes) {
    case 16: return move_as(uint4{~0U, ~0U, ~0U, ~0U});
    case 4: return move_as(~0U);
    default: return move_as(uint8_t{0xff});
  }
}

void move_rows(const Context& context, const View& listed, const View& table, const View& index, bool gathers) {
  const int64_t bytes = table.size(2) * size_of(table.dtype);
  const auto fits = [&](int unit) {
    return bytes % unit == 0 && is_aligned(listed.data, unit) && is_aligned(table.data, unit);
  };
  const int unit = fits(16) ? 16 : fits(4) ? 4 : 1;
  const int64_t width = bytes / unit, units = index.numel() * width;
  launch(context, move_rows_kernel, grid_for(units),
         {listed.as<char>(), table.as<char>(), gathers, unit, units, width, index.size(1)}, {index, table.size(1)});
}

void gather_rows(const Context& context, const GatherRows& call) {
  move_rows(context, call.out, call.table, call.index, true);
}

void scatter_rows(const Context& context, const ScatterRows& call) {
  move_rows(context, call.values, call.table, call.index, false);
}

/// A stable counting sort of each line of an index. The line is cut into batches, which count on their own.
struct Sort {
  Index index;
  int64_t outer, batches, batch_length;
  int* tally;   ///< [outer, rows, batches]: the row's entries in the batch; later, in the batches before it
  int* rank;    ///< [outer, n]: the earlier entries with the same row and batch
  int* starts;  ///< [outer, rows + 1]: the row's entries; later, where they start in `order`
  int* order;   ///< [outer, n]: the positions j, by row. Those out of range are left out

  KINEMA_DEVICE int* tally_of(int64_t o, int64_t row) const { return tally + (o * index.rows + row) * batches; }
  KINEMA_DEVICE int* starts_of(int64_t o) const { return starts + o * (index.rows + 1); }
};

/// A warp for each batch.
__global__ void __launch_bounds__(kBlock) rank_entries_kernel(Sort sort) {
  const int64_t o = thread_index() / kWarp / sort.batches, batch = thread_index() / kWarp % sort.batches;
  if (o >= sort.outer) return;
  const int64_t end = min(sort.index.n, (batch + 1) * sort.batch_length);
  for (int64_t first = batch * sort.batch_length; first < end; first += kWarp) {
    const int64_t j = first + lane_index(), row = j < end ? sort.index(o, j) : -1;
    const unsigned peers = __match_any_sync(kAllLanes, row), earlier = peers & ((1U << lane_index()) - 1);
    const int before = row >= 0 ? sort.tally_of(o, row)[batch] : 0;
    __syncwarp();
    if (row >= 0) sort.rank[o * sort.index.n + j] = before + __popc(earlier);
    if (row >= 0 && earlier == 0) sort.tally_of(o, row)[batch] = before + __popc(peers);
    __syncwarp();
  }
}

/// A warp for each row.
__global__ void __launch_bounds__(kBlock) scan_batches_kernel(Sort sort, float* counts) {
  const int64_t segment = thread_index() / kWarp, o = segment / sort.index.rows, row = segment % sort.index.rows;
  if (o >= sort.outer) return;
  int* tally = sort.tally_of(o, row);
  int total = 0;
  for (int64_t first = 0; first < sort.batches; first += kWarp) {
    const int64_t batch = first + lane_index();
    const int count = batch < sort.batches ? tally[batch] : 0, through = warp_scan(count);
    if (batch < sort.batches) tally[batch] = total + through - count;
    total += __shfl_sync(kAllLanes, through, kWarp - 1);
  }
  if (lane_index() != 0) return;
  sort.starts_of(o)[row] = total;
  if (counts != nullptr) counts[segment] = static_cast<float>(total);
}

/// A block for each line.
__global__ void __launch_bounds__(kBlock) scan_rows_kernel(Sort sort) {
  int* starts = sort.starts_of(blockIdx.x);
  int total = 0;
  for (int64_t first = 0; first <= sort.index.rows; first += kBlock) {
    const int64_t row = first + threadIdx.x;
    const Scan<int> scan = block_scan(row < sort.index.rows ? starts[row] : 0);
    if (row <= sort.index.rows) starts[row] = total + scan.before;
    total += scan.total;
  }
}

__global__ void __launch_bounds__(kBlock) place_entries_kernel(Sort sort) {
  const int64_t o = thread_index() / sort.index.n, j = thread_index() % sort.index.n;
  const int64_t row = o < sort.outer ? sort.index(o, j) : -1;
  if (row < 0) return;
  const int place = sort.starts_of(o)[row] + sort.tally_of(o, row)[j / sort.batch_length] + sort.rank[thread_index()];
  sort.order[o * sort.index.n + place] = static_cast<int>(j);
}

Sort sort_by_row(const Context& context, const View& index, int64_t rows, float* counts) {
  constexpr int64_t kShortestBatch = 512, kLargestTally = 1 << 22;
  const int64_t outer = index.size(0), n = index.size(1);
  require(n <= std::numeric_limits<int>::max(), "segment_sum takes fewer than 2^31 indices on a GPU, got ", n);
  const int64_t length = std::max(kShortestBatch, ceil_div(n, ceil_div(kLargestTally, outer * rows)));
  const int64_t batches = ceil_div(n, length);
  const auto ints = [&](int64_t each) { return context.scratch<int>(outer * each); };
  const Sort sort{{index, rows}, outer, batches, length, ints(rows * batches), ints(n), ints(rows + 1), ints(n)};
  clear(context, sort.tally, outer * rows * batches * sizeof(int));
  launch(context, rank_entries_kernel, grid_for(outer * batches * kWarp), sort);
  launch(context, scan_batches_kernel, grid_for(outer * rows * kWarp), sort, counts);
  launch(context, scan_rows_kernel, {outer}, sort);
  launch(context, place_entries_kernel, grid_for(outer * n), sort);
  return sort;
}

/// The sorted entries are cut into runs of this many. A run that lies within one row is summed beforehand, so that a
/// popular row is shared among many blocks.
constexpr int kRun = 128;

/// Sum is what one thread adds up: a Pack, or one double.
template <class Sum>
struct Segments {
  static constexpr int kColumns = std::is_same_v<Sum, Pack> ? kPack : 1;

  Sort sort;
  Span values;
  int64_t outer_stride, stride, width, runs;
  Divisor<int64_t> threads;  ///< in a row
  Span run_sums;             ///< [outer, runs, width]
  Span sums;

  KINEMA_DEVICE const int* order(int64_t o) const { return sort.order + o * sort.index.n; }

  /// The sum of the rows of `from` that start at `row(begin)`, ..., `row(end - 1)`, at `column`.
  template <class Row>
  KINEMA_DEVICE Sum add_rows(Span from, int begin, int end, int64_t column, Row row) const {
    Sum sum = 0;
    if constexpr (kColumns == 1) {
      for (int i = begin; i < end; ++i) sum += *from.at<double>(row(i) + column);
    } else {
      constexpr int kAhead = 8;  // threads are few, and each waits twice for a row: for its number, and for it
#pragma unroll 1
      for (int i = begin; i < end; i += kAhead) {
        Fetched x[kAhead];
#pragma unroll
        for (int k = 0; k < kAhead; ++k) {
          x[k] = from.fetch(row(min(i + k, end - 1)) + column, i + k < end ? pack_count(width - column) : 0);
        }
#pragma unroll
        for (int k = 0; k < kAhead; ++k) sum += x[k].values();
      }
    }
    return sum;
  }

  KINEMA_DEVICE Sum add_entries(int64_t o, int begin, int end, int64_t column) const {
    return add_rows(values, begin, end, column, [&](int i) { return o * outer_stride + order(o)[i] * stride; });
  }

  KINEMA_DEVICE void store(Span to, int64_t row, int64_t column, const Sum& sum) const {
    if constexpr (kColumns == 1) {
      *to.at<double>(row * width + column) = sum;
    } else {
      to.store(row * width + column, sum, pack_count(width - column));
    }
  }
};

/// A thread for each Sum of `run_sums`.
template <class Sum>
__global__ void __launch_bounds__(kBlock) sum_runs_kernel(Segments<Sum> segments) {
  const Sort& sort = segments.sort;
  int64_t run = thread_index();
  const int64_t column = segments.threads.peel(run) * segments.kColumns, o = run / segments.runs;
  const int begin = static_cast<int>(run % segments.runs) * kRun, end = begin + kRun;
  if (o >= sort.outer || end > sort.starts_of(o)[sort.index.rows]) return;
  if (sort.index(o, segments.order(o)[begin]) != sort.index(o, segments.order(o)[end - 1])) return;
  segments.store(segments.run_sums, run, column, segments.add_entries(o, begin, end, column));
}

/// A thread for each Sum of `sums`.
template <class Sum>
__global__ void __launch_bounds__(kBlock) sum_segments_kernel(Segments<Sum> segments) {
  const Sort& sort = segments.sort;
  int64_t segment = thread_index();
  const int64_t column = segments.threads.peel(segment) * segments.kColumns;
  const int64_t o = segment / sort.index.rows, row = segment % sort.index.rows;
  if (o >= sort.outer) return;
  const int begin = sort.starts_of(o)[row], end = sort.starts_of(o)[row + 1];
  const int head = begin + min(end - begin, -begin & (kRun - 1)), tail = max(head, end & -kRun);
  const Sum ends = segments.add_entries(o, begin, head, column) + segments.add_entries(o, tail, end, column);
  const Sum middle = segments.add_rows(segments.run_sums, head / kRun, tail / kRun, column,
                                       [&](int run) { return (o * segments.runs + run) * segments.width; });
  segments.store(segments.sums, segment, column, ends + middle);
}

template <class Sum>
void add_segments(const Context& context, const SegmentSum& call, const Sort& sort) {
  const View& values = call.values;
  const int64_t width = values.size(2), runs = values.size(1) / kRun;
  const int64_t threads = ceil_div(width, Segments<Sum>::kColumns);
  const View run_sums = runs > 0 ? context.scratch(call.sums.dtype, {sort.outer, runs, width}) : View();
  const Segments<Sum> segments{sort, values,  values.stride(0), values.stride(1), width,
                               runs, threads, run_sums,         call.sums};
  if (runs > 0) launch(context, sum_runs_kernel<Sum>, grid_for(sort.outer * runs * threads), segments);
  launch(context, sum_segments_kernel<Sum>, grid_for(sort.outer * sort.index.rows * threads), segments);
}

void segment_sum(const Context& context, const SegmentSum& call) {
  const Sort sort = sort_by_row(context, call.index, call.sums.size(1), call.counts.as<float>());
  call.values.dtype == DType::f64 ? add_segments<double>(context, call, sort) : add_segments<Pack>(context, call, sort);
}

}  // namespace

void add_index(KernelTable& table) {
  table.add(gather_rows);
  table.add(scatter_rows);
  table.add(segment_sum);
}

}  // namespace kinema::kernels::cuda
