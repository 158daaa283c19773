// What a launcher's variables say, beyond the Placement. Internal.
#pragma once

#include <optional>
#include <string>

#include "engine/dist/job.h"
#include "engine/dist/socket.h"

namespace kinema::dist {

struct MeetingPoint {
  Address address;  ///< where rank 0 listens; the host is empty if the launcher does not say
  std::string job;  ///< the same on every rank, and unlike that of other jobs
  bool port_is_guessed = false;

  static MeetingPoint from_environment(const Placement& placement);
};

struct Cores {
  int machine, usable;  ///< all of them, and those that this process may run on

  static Cores here();
};

/// A rank's threads, if it shares its machine and the user has not set OMP_NUM_THREADS. torchrun sets that to 1 itself.
std::optional<int> share_of(const Cores& cores, const Placement& placement);

/// Whether the ranks were started by OpenMPI's mpirun, or by srun with PMIx.
bool launcher_offers_mpi();

}  // namespace kinema::dist
