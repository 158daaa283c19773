// `srun -K` and torchrun send SIGTERM to all ranks once one has ended with a status. The job's would then be 143.
#include <gtest/gtest.h>

#include <csignal>

#include "trainers/core/job.h"

namespace kinema::trainers {
namespace {

void leave_with_138(const char* ranks) {
  setenv("RANK", "0", 1);
  setenv("WORLD_SIZE", ranks, 1);
  try {
    const SignalWatch signals;
    throw Interrupted{SIGUSR1};
  } catch (const Interrupted& stop) {
    raise(SIGTERM);
    _exit(128 + stop.signal);
  }
}

TEST(Signals, ARankOnItsWayOutKeepsItsStatus) {
  EXPECT_EXIT(leave_with_138("2"), ::testing::ExitedWithCode(138), "");
  EXPECT_EXIT(leave_with_138("1"), ::testing::KilledBySignal(SIGTERM), "");
}

}  // namespace
}  // namespace kinema::trainers
