// Starting the processes of a job, and joining them.
#pragma once

#include <memory>

#include "engine/dist/communicator.h"

namespace kinema::dist {

/// This process's place in its job.
struct Placement {
  int rank = 0, size = 1;
  int local_rank = 0, local_size = 1;  ///< among the ranks on this machine

  /// From the variables of `launch_ranks`, torchrun, any mpirun or srun. Without any, a job of one.
  static Placement from_environment();
};

/// Meets the other ranks. From then on, if one dies, or keeps the others waiting for `timeout_seconds` without doing
/// any work, every rank says which and in what collective, and exits with status 1.
std::unique_ptr<Communicator> join_job(const Placement& placement, Device device, double timeout_seconds);

/// Runs this program again as `count` ranks on this machine, passes signals on to them, and waits. `argv` ends in null.
/// Returns the exit status of the job.
int launch_ranks(int count, const char* const* argv);

}  // namespace kinema::dist
