#include "data/parallel.h"

#include <algorithm>
#include <mutex>
#include <thread>
#include <vector>

#include "kernels/backend/backend.h"

namespace kinema::data {

int loading_threads() { return std::max(kernels::cpu_threads(), 2); }

void run_tasks(int64_t count, const std::function<void(int64_t)>& task, std::string_view doing,
               const Progress& on_progress) {
  std::mutex mutex;
  int64_t next = 0, done = 0;
  std::exception_ptr error;
  const auto work = [&] {
    for (std::unique_lock lock(mutex); next < count && !error;) {
      const int64_t index = next++;
      lock.unlock();
      try {
        task(index);
        lock.lock();
        if (on_progress) on_progress(doing, ++done, count);
      } catch (...) {
        if (!lock) lock.lock();
        if (!error) error = std::current_exception();
      }
    }
  };
  std::vector<std::jthread> threads(std::min<int64_t>(count, loading_threads()));
  for (std::jthread& thread : threads) thread = std::jthread(work);
  threads.clear();
  if (error) std::rethrow_exception(error);
}

}  // namespace kinema::data
