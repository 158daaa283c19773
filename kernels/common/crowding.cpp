#include "kernels/common/crowding.h"

#include <omp.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace kinema::kernels::cpu {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using std::chrono::nanoseconds;

/// How long the calling thread has been ready without a core since it last asked; 0 where Linux does not say.
int64_t nanoseconds_queued() {
  thread_local int64_t before = 0;
  int64_t running = 0, queued = before;
  std::ifstream("/proc/thread-self/schedstat") >> running >> queued;
  return queued - std::exchange(before, queued);
}

nanoseconds longest_queued(int threads) {
  int64_t longest = 0;
#pragma omp parallel num_threads(threads) reduction(max : longest)
  longest = nanoseconds_queued();
  return nanoseconds(longest);
}

/// Whether the user's limits leave room for `count` more threads. libgomp ends the process if they do not.
bool can_start_threads(int count) {
  std::mutex gate;
  std::vector<std::jthread> threads;
  const std::lock_guard closed(gate);
  try {
    while (std::ssize(threads) < count) threads.emplace_back([&] { const std::lock_guard passing(gate); });
  } catch (const std::system_error&) {
    return false;
  }
  return true;
}

/// A team's members count until the thread that started it ends, and sleep meanwhile.
void keep_idle_team(int members, nanoseconds duration) {
  if (!can_start_threads(members)) return;
  std::thread([=] {
#pragma omp parallel num_threads(members)
    std::this_thread::yield();  // an empty region would be compiled away
    std::this_thread::sleep_for(duration);
  }).detach();
}

/// Trials of spinning, and after each that fails a rest from it, which grows while they keep failing. Only a trial is
/// judged, since a thread that sleeps also queues whenever it wakes.
class Schedule {
 public:
  void look(int threads) {
    const Clock::time_point now = Clock::now();
    if (now < next_look_) return;
    const nanoseconds queued = longest_queued(threads);
    const bool has_failed = trial_began_ && queued > (now - *trial_began_) / 3;
    if (has_failed) {
      rest_ = std::clamp(4 * rest_, kShortestRest, kLongestRest);
      keep_idle_team(omp_get_num_procs() - threads + 2, rest_);
    } else if (trial_began_) {
      rest_ /= 2;
    }
    trial_began_ = has_failed ? std::nullopt : std::optional(now);
    next_look_ = now + (has_failed ? rest_ : kTrial);
  }

  bool is_resting() const { return rest_ > 0ns && !trial_began_; }

 private:
  static constexpr nanoseconds kTrial = 20ms, kShortestRest = 100ms, kLongestRest = 2s;

  Clock::time_point next_look_;
  std::optional<Clock::time_point> trial_began_;
  nanoseconds rest_{};
};

thread_local Schedule schedule;  // each host thread has its own team

}  // namespace

bool is_crowded() { return schedule.is_resting(); }

void adapt_to_crowding(int threads) {
  static const bool kUserChose = std::getenv("OMP_WAIT_POLICY") != nullptr || std::getenv("GOMP_SPINCOUNT") != nullptr;
  static const int kProcessors = omp_get_num_procs();
  if (!kUserChose && threads > 1 && threads <= kProcessors) schedule.look(threads);
}

}  // namespace kinema::kernels::cpu
