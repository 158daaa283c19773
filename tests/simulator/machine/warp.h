// A warp: its registers, and the paths into which its lanes have diverged.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "tests/simulator/machine/memory.h"
#include "tests/simulator/machine/program.h"

namespace kinema::sim {

class Block;

inline constexpr std::array<uint32_t, kLanes> kLaneBit = [] {
  std::array<uint32_t, kLanes> bits{};
  for (int lane = 0; lane < kLanes; ++lane) bits[lane] = 1u << lane;
  return bits;
}();

/// For each warp of a block, the time before which its accesses are known to have happened.
using WarpClock = std::array<Time, kLanes>;

class Warp {
 public:
  /// One lane's unfinished `cp.async`.
  struct AsyncCopy {
    uint32_t offset, group;
    uint8_t size, lane;
  };

  /// Counts the groups of tensor stores or of wgmma. The first `used` include all that hold something.
  struct Groups {
    uint32_t committed = 0, finished = 0, used = 0;
  };

  Warp(Block& block, int index, Lanes* registers, uint8_t* local)
      : block(block), index(index), local(local), registers_(registers) {}

  Lanes& operator[](Slot slot) { return registers_[slot]; }
  uint64_t wide(Slot slot, int lane) const {
    return registers_[slot][lane] | uint64_t{registers_[slot + 1][lane]} << 32;
  }

  void write(Slot slot, const Lanes& values, Mask mask) {
    Lanes& out = registers_[slot];
    if (mask == kAllLanes) {
      for (int lane = 0; lane < kLanes; ++lane) out[lane] = values[lane];
      return;
    }
    for (int lane = 0; lane < kLanes; ++lane) {
      const uint32_t select = mask & kLaneBit[lane] ? ~0u : 0;
      out[lane] = (values[lane] & select) | (out[lane] & ~select);
    }
  }

  /// The lanes in which a predicate holds.
  Mask truth(Slot slot) const {
    Mask mask = 0;
    for (int lane = 0; lane < kLanes; ++lane) mask |= kLaneBit[lane] & (registers_[slot][lane] ? ~0u : 0);
    return mask;
  }

  void start(const Instruction* code, Mask lanes);
  /// Runs until the warp ends, reaches a barrier or has used its turn. Lanes that wait for ever are a fault.
  void run();
  Mask live() const { return live_; }

  // For handlers.
  void branch(Mask taken, int64_t target);
  void exit(Mask lanes);
  /// All the lanes that `mask`'s lanes name in a member mask. Each must name itself.
  Mask members(Slot slot, Mask mask) const;
  /// Whether all live `members` are at this instruction. If not, the handler returns, and is run again when more come.
  bool converge(Mask members);
  /// The same for an instruction that needs all 32 lanes.
  bool converge_whole(Mask mask);
  /// Makes way for other warps after a failed wait. With `retries`, the instruction then runs again.
  void stall(bool retries);
  /// The wait that failed in the warp's last turn, or null.
  const Instruction* stalled_at() const { return stalled_at_; }
  /// `bar.warp.sync`, at which lanes may meet from different instructions.
  void synchronise(Mask members);
  void wait_at_barrier();
  void pass_barrier() { at_barrier_ = false; }
  bool at_barrier() const { return at_barrier_; }
  /// The two sides of a named barrier or an mbarrier. One lane speaks for the whole warp.
  void publish(WarpClock& to);
  void observe(const WarpClock& from);
  /// `wgmma.fence`, which covers the uses of registers so far.
  void fence_products();
  /// Gives a register to the open group of wgmma. Until that is waited for, the register may only be moved.
  void lend_to_product(Slot slot);
  const Instruction& current() const { return pc_[-1]; }
  [[noreturn]] void fault(int lane, const std::string& cause) const { fault_at(current(), lane, cause); }
  [[noreturn]] void fault_at(const Instruction& in, int lane, const std::string& cause) const;

  Block& block;
  const int index;
  uint8_t* const local;  // [lane][Program::local_bytes]

  // What orders this warp's accesses: the barriers passed, and for each lane the last `__syncwarp` and the last
  // collective instruction of any kind. The last of these is enough to finish a read, but not to publish a write.
  WarpClock known{};
  std::array<Time, kLanes> sync_time{}, collective_time{};

  std::vector<AsyncCopy> copies;
  std::array<uint32_t, kLanes> committed_groups{};

  Groups stores, products;
  uint32_t issued_products = 0;
  Time proxy_fence_time = 0;
  int register_count = 0;
  bool has_waited = false;  // for the kernels in front of this one

 private:
  /// Lanes that are not running now.
  struct Path {
    enum State { kReady, kYielded, kConverging, kSynchronising };
    const Instruction* pc;
    Mask lanes;
    State state;
    Mask members = 0;  // whom it waits for
  };

  static void interpret(Warp& warp, const Instruction&, Mask);
  [[gnu::noinline]] void track_registers(const Instruction& in);
  void park(Path path);
  void suspend(const Instruction* pc, Path::State state, Mask members = 0);
  void release_synchronised();
  bool schedule();

  Lanes* const registers_;
  const Instruction* code_ = nullptr;
  const Instruction* pc_ = nullptr;
  const Instruction* rejoin_ = nullptr;  // where to stop and schedule: the lowest pc of another ready path
  Mask active_ = 0, live_ = 0;
  std::vector<Path> paths_;
  uint64_t loop_trips_ = 0;
  bool at_barrier_ = false;
  const Instruction* stalled_at_ = nullptr;

  struct RegisterUse {
    uint32_t awaited;  // how many groups of products must finish before the next use
    uint32_t fences;   // how many had come before the last use
  };
  uint32_t fences_ = 0;
  std::vector<RegisterUse> uses_;  // by slot, from the first fence on
};

/// `kBody`, or a copy of it compiled for AVX2 where the processor has that.
#if defined(__x86_64__)
template <Handler kBody>
[[gnu::target("avx2,fma,bmi,bmi2,popcnt"), gnu::flatten]] void with_avx2(Warp& warp, const Instruction& in, Mask mask) {
  kBody(warp, in, mask);
}

bool has_avx2();

template <Handler kBody>
Handler vectorised() {
  return has_avx2() ? with_avx2<kBody> : kBody;
}
#else
template <Handler kBody>
Handler vectorised() {
  return kBody;
}
#endif

}  // namespace kinema::sim
