#include "kernels/common/parallel.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "kernels/backend/backend.h"
#include "kernels/common/crowding.h"

namespace kinema::kernels {
namespace {

/// OpenMP's own setting belongs to the calling thread; this one is the process's.
std::atomic<int>& thread_count() {
  static std::atomic<int> count = omp_get_max_threads();
  return count;
}

}  // namespace

int cpu_threads() { return thread_count().load(std::memory_order_relaxed); }

void set_cpu_threads(int count) {
  constexpr int kMost = 1024;
  require(count >= 1 && count <= kMost, "the number of threads must be from 1 to ", kMost, ", got ", count);
  thread_count() = count;
}

namespace cpu {

int threads_for(int64_t work) {
  // All or one: OpenMP ends and restarts its threads when a team changes size.
  constexpr int64_t kWorthWaking = 1 << 16;
  if (work < kWorthWaking || omp_get_level() != 0) return 1;
  const int threads = cpu_threads();
  adapt_to_crowding(threads);
  return threads;
}

void detail::run_ranges(int64_t count, int64_t work, RangeBody call, const void* body) {
  const int threads = threads_for(work);
  if (threads == 1 || count <= 1) return call(body, 0, count);

  // Each thread works through its own share in turns, and then helps with the others': cores are seldom equally fast.
  constexpr int64_t kTurnWork = 1 << 17, kMostTurns = 32;
  const int64_t turn = ceil_div(count, threads * std::clamp<int64_t>(work / threads / kTurnWork, 1, kMostTurns));
  struct alignas(64) Share {
    std::atomic<int64_t> taken = 0;
  };
  std::vector<Share> shares(threads);
  // Sleepers take longer to wake. Without them the caller does every share, in the same turns and so to the same bits.
  constexpr int64_t kWorthWakingSleepers = 1 << 20;
#pragma omp parallel num_threads(threads) if (work >= kWorthWakingSleepers || !is_crowded())
  for (int i = 0; i < threads; ++i) {
    const int share = (omp_get_thread_num() + i) % threads;
    const int64_t first = count * share / threads, end = count * (share + 1) / threads;
    for (int64_t begin = 0; (begin = first + shares[share].taken.fetch_add(turn, std::memory_order_relaxed)) < end;)
      call(body, begin, std::min(begin + turn, end));
  }
}

void detail::run_tasks(int64_t count, int workers, TaskBody call, const void* body) {
  if (workers == 1 || count <= 1) {
    for (int64_t task = 0; task < count; ++task) call(body, task, 0);
    return;
  }
  const int64_t batch = std::max<int64_t>(1, count / (int64_t{workers} * 32));
#pragma omp parallel for num_threads(workers) schedule(dynamic, batch)
  for (int64_t task = 0; task < count; ++task) call(body, task, omp_get_thread_num());
}

}  // namespace cpu
}  // namespace kinema::kernels
