// Threads for the CPU kernels. Bodies must not throw.
#pragma once

#include <cstdint>

namespace kinema::kernels::cpu {

/// How many threads are worth waking for `work`, counted in elements streamed through memory.
int threads_for(int64_t work);

/// The work that `flops` of arithmetic amount to.
constexpr int64_t work_of_flops(double flops) { return static_cast<int64_t>(flops / 32); }

namespace detail {
using RangeBody = void (*)(const void* body, int64_t begin, int64_t end);
using TaskBody = void (*)(const void* body, int64_t task, int worker);
void run_ranges(int64_t count, int64_t work, RangeBody call, const void* body);
void run_tasks(int64_t count, int workers, TaskBody call, const void* body);
}  // namespace detail

/// Cuts [0, count) into ranges, and calls `body(begin, end)` on any thread. Each item is `item_work` of work.
template <class Body>
void parallel_for(int64_t count, int64_t item_work, const Body& body) {
  const detail::RangeBody call = [](const void* erased, int64_t begin, int64_t end) {
    (*static_cast<const Body*>(erased))(begin, end);
  };
  detail::run_ranges(count, count * item_work, call, &body);
}

/// For uneven tasks: calls `body(task, worker)` for each, in rising order, on whichever worker is free.
template <class Body>
void parallel_tasks(int64_t count, int workers, const Body& body) {
  const detail::TaskBody call = [](const void* erased, int64_t task, int worker) {
    (*static_cast<const Body*>(erased))(task, worker);
  };
  detail::run_tasks(count, workers, call, &body);
}

}  // namespace kinema::kernels::cpu
