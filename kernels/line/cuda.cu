// Scans, sorting, and gathers and scatters of single elements. No result depends on the order in which threads run.
#include "kernels/common/launch.cuh"
#include "kernels/line/line.h"

namespace kinema::kernels::cuda {
namespace {

__global__ void __launch_bounds__(kBlock) iota_kernel(int64_t* out, int64_t count) {
  if (thread_index() < count) out[thread_index()] = thread_index();
}

void iota(const Context& context, const Iota& call) {
  launch(context, iota_kernel, grid_for(call.out.numel()), call.out.as<int64_t>(), call.out.numel());
}

/// Of [outer, n, inner].
struct Lines {
  int64_t count, n;
  Divisor<int64_t> inner;

  explicit Lines(const View& view) : count(view.size(0) * view.size(2)), n(view.size(1)), inner(view.size(2)) {}
};

/// A warp for each line, which takes 32 elements at a time. Totals are kept in 64 bits.
template <class T>
__global__ void __launch_bounds__(kBlock) scan_lines_kernel(T* out, const T* x, Lines lines, bool multiplies) {
  using Total = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
  int64_t o = thread_index() / kWarp;
  if (o >= lines.count) return;
  const int64_t i = lines.inner.peel(o), inner = lines.inner.value();
  const auto combine = [&](Total a, Total b) { return multiplies ? a * b : a + b; };
  const Total neutral = multiplies ? 1 : 0;
  Total carried = neutral;
  for (int64_t j = lane_index(); j - lane_index() < lines.n; j += kWarp) {
    const int64_t at = (o * lines.n + j) * inner + i;
    // Both are over this lane's aligned run of `distance` lanes.
    Total whole = j < lines.n ? static_cast<Total>(x[at]) : neutral, so_far = whole;
#pragma unroll
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const Total other = exchange(whole, distance);
      if ((lane_index() & distance) != 0) so_far = combine(other, so_far);
      whole = combine(whole, other);
    }
    if (j < lines.n) out[at] = static_cast<T>(combine(carried, so_far));
    carried = combine(carried, whole);
  }
}

void scan(const Context& context, const Scan& call) {
  const Lines lines(call.x);
  with_wide_type(call.x.dtype, [&]<class T>(T) {
    launch(context, scan_lines_kernel<T>, grid_for(lines.count * kWarp), call.out.as<T>(), call.x.as<T>(), lines,
           call.multiplies);
  });
}

template <class T>
__global__ void __launch_bounds__(kBlock)
    sort_keys_kernel(Ranked* items, const T* x, int64_t count, Divisor<int64_t> n, bool descending) {
  const int64_t at = thread_index();
  if (at < count) items[at] = Ranked::of(x[at], n.divide(at).remainder, descending);
}

/// Merges pairs of sorted runs: each item finds by bisection how many of the other run's come before it. The last pass
/// is given `order`, and writes the first `kept` positions of each row there.
__global__ void __launch_bounds__(kBlock)
    merge_runs_kernel(Ranked* merged, int64_t* order, const Ranked* items, int64_t count, Divisor<int64_t> n,
                      int64_t run, int64_t kept) {
  int64_t row = thread_index();
  if (row >= count) return;
  const Ranked item = items[row];
  const int64_t j = n.peel(row), origin = row * n.value(), own = j & -run, other = own ^ run;
  int64_t low = other, high = min(other + run, n.value());
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    if (items[origin + middle] < item) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  const int64_t place = min(own, other) + (j - own) + (low - other);
  if (order == nullptr) merged[origin + place] = item;
  if (order != nullptr && place < kept) order[row * kept + place] = item.position;
}

void argsort(const Context& context, const Argsort& call) {
  const int64_t count = call.x.numel(), n = call.x.size(1);
  Ranked *items = context.scratch<Ranked>(count), *merged = context.scratch<Ranked>(count);
  with_wide_type(call.x.dtype, [&]<class T>(T) {
    launch(context, sort_keys_kernel<T>, grid_for(count), items, call.x.as<T>(), count, n, call.descending);
  });
  for (int64_t run = 1; run == 1 || run < n; run *= 2, std::swap(items, merged)) {
    launch(context, merge_runs_kernel, grid_for(count), merged, 2 * run >= n ? call.order.as<int64_t>() : nullptr,
           items, count, n, run, call.order.size(1));
  }
}

struct Index {
  const int64_t* data;
  int64_t strides[3], rows, inner;

  Index(const View& index, int64_t rows)
      : data(index.as<int64_t>()),
        strides{index.stride(0), index.stride(1), index.stride(2)},
        rows(rows),
        inner(index.size(2)) {}

  /// The position in the table; negative if the index is out of range.
  KINEMA_DEVICE int64_t operator()(int64_t o, int64_t j, int64_t i) const {
    const int64_t row = data[o * strides[0] + j * strides[1] + i * strides[2]];
    return row >= 0 && row < rows ? (o * rows + row) * inner + i : -1;
  }
};

template <class Bits>
__global__ void __launch_bounds__(kBlock)
    gather_elements_kernel(Bits* out, const Bits* table, Index index, int64_t count, Divisor<int64_t> n,
                           Divisor<int64_t> inner) {
  int64_t o = thread_index();
  if (o >= count) return;
  const int64_t i = inner.peel(o), j = n.peel(o), from = index(o, j, i);
  out[thread_index()] = from >= 0 ? table[from] : static_cast<Bits>(-1);
}

void gather_elements(const Context& context, const GatherElements& call) {
  const View& out = call.out;
  const auto gather = [&]<class Bits>(Bits) {
    launch(context, gather_elements_kernel<Bits>, grid_for(out.numel()), out.as<Bits>(), call.table.as<Bits>(),
           {call.index, call.table.size(1)}, out.numel(), out.size(1), out.size(2));
  };
  switch (size_of(out.dtype)) {
    case 1: return gather(uint8_t{});
    case 2: return gather(uint16_t{});
    case 4: return gather(uint32_t{});
    default: return gather(uint64_t{});
  }
}

/// A thread for each line, so that elements which share an index meet in order.
template <class T>
__global__ void __launch_bounds__(kBlock)
    scatter_elements_kernel(T* table, const T* values, Index index, Lines lines, bool adds) {
  int64_t o = thread_index();
  if (o >= lines.count) return;
  const int64_t i = lines.inner.peel(o);
  for (int64_t j = 0; j < lines.n; ++j) {
    const T value = values[(o * lines.n + j) * index.inner + i];
    if (const int64_t to = index(o, j, i); to >= 0) table[to] = adds ? table[to] + value : value;
  }
}

void scatter_elements(const Context& context, const ScatterElements& call) {
  const Lines lines(call.values);
  with_wide_type(call.table.dtype, [&]<class T>(T) {
    launch(context, scatter_elements_kernel<T>, grid_for(lines.count), call.table.as<T>(), call.values.as<T>(),
           {call.index, call.table.size(1)}, lines, call.adds);
  });
}

}  // namespace

void add_line(KernelTable& table) {
  table.add(iota);
  table.add(scan);
  table.add(argsort);
  table.add(gather_elements);
  table.add(scatter_elements);
}

}  // namespace kinema::kernels::cuda
