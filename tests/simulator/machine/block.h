// Runs a launch: its blocks one after another, and each block's warps in turn.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "tests/simulator/machine/async.h"
#include "tests/simulator/machine/counter.h"
#include "tests/simulator/machine/warp.h"

namespace kinema::sim {

struct Dim3 {
  uint32_t x, y, z;

  uint64_t count() const { return uint64_t{x} * y * z; }
  /// The coordinates of element `i`, x fastest.
  Dim3 unflatten(uint64_t i) const { return {uint32_t(i % x), uint32_t(i / x % y), uint32_t(i / x / y)}; }
  std::string describe() const;
};

struct Launch {
  Dim3 grid, threads;
  uint32_t dynamic_shared_bytes;
  std::vector<uint8_t> parameters;
  /// Run only the first and the last block, and let them read what the others would have written.
  bool ends_only;
  bool starts_early = false;
  bool is_counted = false;
};

/// The state of the running block. One object serves all the blocks of a launch.
class Block {
 public:
  struct Arrival {
    uint32_t barrier;
    uint32_t threads;  // 0 for the whole block
    bool waits;
    bool aligned;  // every warp must arrive by the same instruction
    Mask votes;    // for bar.red
  };
  struct Tally {
    uint32_t threads = 0, votes = 0;
  };

  Block(const Program& program, Launch& launch, Memory& memory, Timeline& timeline);
  void run_grid();

  void arrive(Warp& warp, const Arrival& arrival);
  /// The votes at the last barrier that `warp` passed.
  Tally tally(const Warp& warp) const { return tallies_[warp.index]; }

  // Fences are modelled loosely: one releases everything that its block has done, to any block that has made a
  // strong read. That accepts the flag protocols of single-pass scans and reductions, and rejects their absence.
  void release();
  void acquire() { has_acquired_ = true; }
  bool was_released(Time time) const;

  AsyncWork& async_work() {
    if (!async) async = std::make_unique<AsyncWork>(shared.size);
    return *async;
  }

  std::string describe() const { return "block " + launch.grid.unflatten(index_).describe(); }
  std::string describe_thread(int thread) const { return "thread " + launch.threads.unflatten(thread).describe(); }

  const Program& program;
  Launch& launch;
  Memory& memory;
  Timeline& timeline;
  Region shared;
  std::vector<Warp> warps;
  Time start_time = 0;
  Time barrier_time = 0;             // of the last barrier that the whole block passed
  std::unique_ptr<AsyncWork> async;  // null until the block has some
  std::unique_ptr<Counter> counter;  // null unless the launch is counted
  bool has_advanced = false;         // set by whatever may end another warp's wait
  bool has_waited = false;           // any warp of the launch, for the kernels in front
  int spare_registers = 0;           // given up by setmaxnreg, for each lane of one warp

 private:
  struct Barrier {
    Mask arrived = 0, waiting = 0;  // warps
    uint32_t threads = 0;
    const Instruction* instruction = nullptr;
    Tally tally;
  };
  struct Interval {
    Time start, end;
  };

  void set_launch_registers(Warp& warp);
  void reset_memory();
  void run(uint64_t index);
  void run_warps();
  [[noreturn]] void report_deadlock() const;
  void open_if_complete(Barrier& barrier);

  uint64_t index_ = 0;
  Mask live_warps_ = 0;
  std::array<Barrier, 16> barriers_;
  std::array<WarpClock, 16> barrier_clocks_{};  // of those that take only some warps
  std::array<Tally, 32> tallies_;
  std::vector<Interval> released_;
  bool has_acquired_ = false;
};

}  // namespace kinema::sim
