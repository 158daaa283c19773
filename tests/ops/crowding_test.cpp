// What a waiting thread does on crowded cores. How fast a run then is, is measured: see docs/cpu.md.
#include <gtest/gtest.h>
#include <pthread.h>
#include <unistd.h>

#include <fstream>
#include <latch>
#include <thread>

#include "kernels/backend/backend.h"
#include "kernels/common/parallel.h"

namespace kinema::kernels::cpu {
namespace {

using namespace std::chrono_literals;

std::chrono::nanoseconds read_clock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

bool is_asleep(pid_t thread) {
  std::string number, name, state;
  std::ifstream(concat("/proc/self/task/", thread, "/stat")) >> number >> name >> state;
  return state == "S";
}

/// Runs a team of two, and gives the processor time that its second thread spends between its task and its sleep.
std::chrono::nanoseconds spin_after_a_task() {
  pid_t thread = 0;
  clockid_t clock{};
  std::chrono::nanoseconds finished{};
  std::latch both(2);
  parallel_tasks(2, threads_for(int64_t{1} << 30), [&](int64_t, int worker) {
    both.arrive_and_wait();
    if (worker == 0) return;
    thread = gettid();
    pthread_getcpuclockid(pthread_self(), &clock);
    finished = read_clock(clock);
  });
  while (!is_asleep(thread)) std::this_thread::sleep_for(1ms);
  return read_clock(clock) - finished;
}

TEST(Crowding, WaitingThreadsStopSpinning) {
  if (!std::ifstream("/proc/thread-self/schedstat")) GTEST_SKIP() << "this kernel does not say how long threads queue";
  const int cores = cpu_threads();
  set_cpu_threads(2);
  std::vector<std::jthread> crowd;
  for (int i = 0; i < 2 * cores; ++i) {
    crowd.emplace_back([](const std::stop_token& stop) {
      while (!stop.stop_requested()) continue;
    });
  }
  // A full spin is 300,000 turns of a loop, which no processor makes in this time.
  constexpr auto kBrief = 100us;
  int tries = 0;
  while (++tries < 100 && spin_after_a_task() > kBrief) continue;
  EXPECT_LT(tries, 100);
}

}  // namespace
}  // namespace kinema::kernels::cpu
