// What the simulator counts of a kernel's work, under KINEMA_SIM_COUNT=1. These are counts, and say nothing of time.
#pragma once

#include <dlfcn.h>

#include <cstdint>

namespace kinema::sim {

struct Counts {
  uint64_t launches = 0;
  /// Of global memory. Lanes that read one address in one instruction count once.
  uint64_t bytes_read = 0, bytes_written = 0;
  /// Those of them in accesses of fewer than 128 bits.
  uint64_t narrow_bytes = 0;
  /// The 32-byte sectors that each instruction touches.
  uint64_t sectors = 0;
  /// Whole sectors, less those that this block or one of the 16 before it has already read, or written. Blocks so close
  /// together run at the same time on any GPU, and share its cache.
  uint64_t bytes_moved = 0;
  /// The extra passes that accesses to shared memory need, because lanes meet in a bank.
  uint64_t bank_conflicts = 0;
  /// Those of them between a warp's first tensor-core instruction and its last.
  uint64_t main_loop_conflicts = 0;
  uint64_t mma_flops = 0, wgmma_flops = 0;
};

/// Whether this process runs in the simulator.
inline bool has_counts() { return dlsym(RTLD_DEFAULT, "kinema_sim_take_counts") != nullptr; }

/// The sums over all kernels since the last call.
inline Counts take_counts() {
  Counts counts;
  reinterpret_cast<void (*)(Counts*)>(dlsym(RTLD_DEFAULT, "kinema_sim_take_counts"))(&counts);
  return counts;
}

}  // namespace kinema::sim
