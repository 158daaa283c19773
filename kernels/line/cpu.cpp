#include <algorithm>
#include <atomic>
#include <numeric>
#include <vector>

#include "kernels/common/error.h"
#include "kernels/common/parallel.h"
#include "kernels/line/line.h"

namespace kinema::kernels::cpu {
namespace {

constexpr int64_t kBand = 256;

/// Calls `body(o, first, end)` for bands of neighbouring lines of [outer, n, inner].
template <class Body>
void for_each_band(const View& lines, const Body& body) {
  const int64_t inner = lines.size(2), bands = ceil_div(inner, kBand);
  parallel_for(lines.size(0) * bands, 4 * lines.size(1) * std::min(inner, kBand), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(i / bands, i % bands * kBand, std::min(inner, (i % bands + 1) * kBand));
  });
}

void iota(const Context&, const Iota& call) {
  std::iota(call.out.as<int64_t>(), call.out.as<int64_t>() + call.out.numel(), 0);
}

/// Totals are kept in 64 bits, and those of integers wrap round.
template <class T, class Combine>
void scan_with(const Scan& call, int neutral, Combine combine) {
  using Total = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
  const int64_t n = call.x.size(1), inner = call.x.size(2);
  for_each_band(call.x, [&](int64_t o, int64_t first, int64_t end) {
    const T* x = call.x.as<T>() + o * n * inner + first;
    T* out = call.out.as<T>() + o * n * inner + first;
    if (inner == 1) {
      Total total = neutral;
      for (int64_t j = 0; j < n; ++j) out[j] = static_cast<T>(total = combine(total, static_cast<Total>(x[j])));
      return;
    }
    Total totals[kBand];
    std::fill_n(totals, end - first, neutral);
    for (int64_t j = 0; j < n; ++j, x += inner, out += inner) {
      for (int64_t i = 0; i < end - first; ++i)
        out[i] = static_cast<T>(totals[i] = combine(totals[i], static_cast<Total>(x[i])));
    }
  });
}

void scan(const Context&, const Scan& call) {
  with_wide_type(call.x.dtype, [&]<class T>(T) {
    call.multiplies ? scan_with<T>(call, 1, std::multiplies()) : scan_with<T>(call, 0, std::plus());
  });
}

/// Stable, by one byte of the key at a time. Bytes in which all keys agree, such as an f32's last three, cost nothing.
Ranked* radix_sort(Ranked* items, Ranked* spare, int64_t n) {
  uint64_t varying = 0;
  for (int64_t j = 0; j < n; ++j) varying |= items[j].key ^ items[0].key;
  for (int shift = 0; shift < 64; shift += 8) {
    if ((varying >> shift & 255) == 0) continue;
    int64_t starts[257] = {};
    for (int64_t j = 0; j < n; ++j) ++starts[(items[j].key >> shift & 255) + 1];
    std::partial_sum(starts, starts + 257, starts);
    for (int64_t j = 0; j < n; ++j) spare[starts[items[j].key >> shift & 255]++] = items[j];
    std::swap(items, spare);
  }
  return items;
}

/// The `count` first in order, by a heap whose top is the last of them. Most elements are turned away by one
/// comparison.
template <class T, class Precedes>
void keep_first(Ranked* heap, const T* x, int64_t n, int64_t count, bool descending, Precedes is_no_later) {
  for (int64_t j = 0; j < count; ++j) heap[j] = Ranked::of(x[j], j, descending);
  std::make_heap(heap, heap + count);
  for (const T* at = x + count;; ++at) {
    at = std::find_if_not(at, x + n, [&, last = x[heap->position]](T value) { return is_no_later(last, value); });
    if (at == x + n) break;
    const Ranked item = Ranked::of(*at, at - x, descending);
    if (*heap < item) continue;  // one of the two is a NaN
    std::pop_heap(heap, heap + count);
    heap[count - 1] = item;
    std::push_heap(heap, heap + count);
  }
  std::sort_heap(heap, heap + count);
}

/// `items` has room for 2 n. Returns where in it the `count` first are.
template <class T>
const Ranked* in_order(Ranked* items, const T* x, int64_t n, int64_t count, bool descending) {
  if (16 * count <= n) {
    descending ? keep_first(items, x, n, count, true, std::greater_equal())
               : keep_first(items, x, n, count, false, std::less_equal());
    return items;
  }
  for (int64_t j = 0; j < n; ++j) items[j] = Ranked::of(x[j], j, descending);
  if (n > 128) return radix_sort(items, items + n, n);
  std::sort(items, items + n);
  return items;
}

void argsort(const Context& context, const Argsort& call) {
  const int64_t rows = call.x.size(0), n = call.x.size(1), count = call.order.size(1);
  const int workers = static_cast<int>(std::min<int64_t>(threads_for(32 * rows * n), rows));
  auto* scratch = context.scratch<Ranked>(2 * n * workers);
  parallel_tasks(rows, workers, [&](int64_t row, int worker) {
    with_wide_type(call.x.dtype, [&]<class T>(T) {
      const Ranked* first = in_order(scratch + 2 * n * worker, call.x.as<T>() + row * n, n, count, call.descending);
      for (int64_t j = 0; j < count; ++j) call.order.as<int64_t>()[row * count + j] = first[j].position;
    });
  });
}

/// Calls `move(position in the list, position in the table)`, by rising j along each line.
template <class Move>
void for_each_indexed(const View& index, int64_t rows, const Move& move) {
  const int64_t n = index.size(1), inner = index.size(2), along = index.stride(1), across = index.stride(2);
  std::atomic<const int64_t*> stray = nullptr;
  for_each_band(index, [=, &index, &stray](int64_t o, int64_t first, int64_t end) {
    const int64_t* lines = index.as<int64_t>() + o * index.stride(0);
    // All by value, or each write would make the compiler read them again.
    const auto run = [=, &stray](const int64_t* at, int64_t step, int64_t count, int64_t listed, int64_t origin,
                                 int64_t drift) {
      const int64_t size = rows, pitch = inner;
      const Move own = move;
      for (int64_t k = 0; k < count; ++k, at += step) {
        if (static_cast<uint64_t>(*at) >= static_cast<uint64_t>(size)) return stray.store(at);
        own(listed + k, origin + *at * pitch + k * drift);
      }
    };
    if (inner == 1) return run(lines, along, n, o * n, o * rows, 0);
    for (int64_t j = 0; j < n; ++j)
      run(lines + j * along + first * across, across, end - first, (o * n + j) * inner + first,
          o * rows * inner + first, 1);
  });
  if (const int64_t* row = stray) fail("index ", *row, " is out of range: expected 0 to ", rows - 1);
}

void gather_elements(const Context&, const GatherElements& call) {
  with_type(call.out.dtype, [&]<class T>(T) {
    for_each_indexed(
        call.index, call.table.size(1),
        [out = call.out.as<T>(), table = call.table.as<T>()](int64_t to, int64_t from) { out[to] = table[from]; });
  });
}

void scatter_elements(const Context&, const ScatterElements& call) {
  with_wide_type(call.table.dtype, [&]<class T>(T) {
    for_each_indexed(call.index, call.table.size(1),
                     [table = call.table.as<T>(), values = call.values.as<T>(), adds = call.adds](
                         int64_t from, int64_t to) { table[to] = adds ? table[to] + values[from] : values[from]; });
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

}  // namespace kinema::kernels::cpu
