#include "tests/simulator/machine/warp.h"

#include <algorithm>

#include "tests/simulator/fault.h"
#include "tests/simulator/machine/block.h"

namespace kinema::sim {
namespace {

// Counted in backward branches. Turns let a thread that polls make way for the one that it waits for.
constexpr uint64_t kTurn = 1 << 10, kEndless = 1 << 24;

}  // namespace

#if defined(__x86_64__)
bool has_avx2() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
}
#endif

void Warp::start(const Instruction* code, Mask lanes) {
  code_ = code;
  live_ = lanes;
  active_ = 0;
  paths_ = {{code, lanes, Path::kReady}};
  loop_trips_ = 0;
  has_waited = false;
  copies.clear();
  committed_groups.fill(0);
  stores = products = {};
  issued_products = fences_ = 0;
  register_count = block.program.registers;
  uses_.clear();
}

void Warp::interpret(Warp& warp, const Instruction&, Mask) {
  do {
    const Instruction& in = *warp.pc_++;
    Mask mask = warp.active_;
    if (in.guard != kNoSlot) mask &= warp.truth(in.guard) ^ in.guard_flip;
    if (mask && warp.fences_) [[unlikely]]
      warp.track_registers(in);
    if (mask) in.run(warp, in, mask);
  } while (warp.pc_ < warp.rejoin_);
}

void Warp::fence_products() {
  uses_.resize(block.program.slots);
  ++fences_;
}

void Warp::lend_to_product(Slot slot) {
  if (fences_ == 0 || uses_[slot].fences == fences_) {
    fault(0, "bad wgmma: no wgmma.fence comes between it and the last use of its registers");
  }
  uses_[slot].awaited = products.used;
}

// The compiler moves values between virtual registers, which ptxas then makes one.
void Warp::track_registers(const Instruction& in) {
  if (in.is_move) return void(uses_[in.slot[0]] = uses_[in.slot[1]]);
  for (const Slot slot : in.slot) {
    if (uses_[slot].awaited > products.finished) {
      fault(std::countr_zero(active_), "wgmma in flight: its register is used before wgmma.wait_group covers it");
    }
    uses_[slot].fences = fences_;
  }
}

void Warp::run() {
  stalled_at_ = nullptr;
  for (Path& path : paths_) {
    if (path.state == Path::kYielded) path.state = Path::kReady;
  }
  const Handler loop = vectorised<interpret>();
  while (!at_barrier_ && schedule()) loop(*this, *pc_, active_);
  if (at_barrier_ || !live_) return;
  if (std::any_of(paths_.begin(), paths_.end(), [](const Path& path) { return path.state == Path::kYielded; })) return;

  const Path& stuck = paths_.front();
  pc_ = stuck.state == Path::kConverging ? stuck.pc + 1 : stuck.pc;
  fault(std::countr_zero(stuck.lanes), text("divergent warp: lanes ", hex(stuck.lanes), " wait here for lanes ",
                                            hex(stuck.members & live_ & ~stuck.lanes), ", which wait somewhere else"));
}

// Running the lowest pc first brings lanes together again after an if or a loop.
bool Warp::schedule() {
  if (active_) suspend(pc_, Path::kReady);
  const Instruction* const end = code_ + block.program.code.size();
  pc_ = rejoin_ = end;
  for (const Path& path : paths_) {
    if (path.state == Path::kReady) pc_ = std::min(pc_, path.pc);
  }
  std::erase_if(paths_, [&](const Path& path) {
    if (path.state != Path::kReady) return false;
    if (path.pc == pc_) {
      active_ |= path.lanes;
    } else {
      rejoin_ = std::min(rejoin_, path.pc);
    }
    return path.pc == pc_;
  });
  return active_ != 0;
}

void Warp::park(Path path) {
  paths_.push_back(path);
  active_ &= ~path.lanes;
  rejoin_ = code_;
}

void Warp::suspend(const Instruction* pc, Path::State state, Mask members) { park({pc, active_, state, members}); }

void Warp::branch(Mask taken, int64_t target) {
  const Instruction* to = code_ + target;
  if (to < pc_ && ++loop_trips_ % kTurn == 0) {
    if (loop_trips_ == kEndless) {
      fault(std::countr_zero(taken), text("endless loop: ", kEndless, " trips. Blocks run one at a time and in order, ",
                                          "so none may wait for a later one"));
    }
    park({to, taken, Path::kYielded});
  } else if (taken == active_) {
    pc_ = to;
  } else {
    park({to, taken, Path::kReady});
  }
}

void Warp::exit(Mask lanes) {
  live_ &= ~lanes;
  active_ &= ~lanes;
  rejoin_ = code_;
  for (Path& path : paths_) {
    if (path.state == Path::kConverging) path.state = Path::kReady;
  }
  release_synchronised();
}

Mask Warp::members(Slot slot, Mask mask) const {
  Mask all = 0, missing = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    const Mask named = registers_[slot][lane], self = mask & kLaneBit[lane];
    all |= self ? named : 0;
    missing |= self & ~named;
  }
  if (!missing) return all;
  const int lane = std::countr_zero(missing);
  fault(lane, text("wrong member mask: ", hex(registers_[slot][lane]), " leaves out lane ", lane, ", which uses it"));
}

bool Warp::converge(Mask members) {
  const Instruction* here = pc_ - 1;
  std::erase_if(paths_, [&](const Path& path) {
    const bool waits_here = path.pc == here && path.state == Path::kConverging;
    if (waits_here) active_ |= path.lanes, rejoin_ = code_;
    return waits_here;
  });
  if (rejoin_ == code_) {  // newcomers: run the instruction again, with them
    suspend(here, Path::kReady);
    return false;
  }
  if (members & live_ & ~active_) {
    suspend(here, Path::kConverging, members);
    return false;
  }
  const Time now = block.timeline.tick();
  if (active_ == kAllLanes) {
    collective_time.fill(now);
  } else {
    for_lanes(active_, [&](int lane) { collective_time[lane] = now; });
  }
  return true;
}

bool Warp::converge_whole(Mask mask) {
  if (!converge(kAllLanes)) return false;
  if (mask == kAllLanes) return true;
  fault(std::countr_zero(mask), text("partial warp: this instruction needs all 32 lanes, and has ", hex(mask)));
}

void Warp::stall(bool retries) {
  stalled_at_ = &current();
  suspend(retries ? stalled_at_ : pc_, Path::kYielded);
}

void Warp::publish(WarpClock& to) {
  for (int warp = 0; warp < kLanes; ++warp) to[warp] = std::max(to[warp], known[warp]);
  to[index] = block.timeline.tick();
}

void Warp::observe(const WarpClock& from) {
  for (int warp = 0; warp < kLanes; ++warp) known[warp] = std::max(known[warp], from[warp]);
}

void Warp::synchronise(Mask members) {
  suspend(pc_, Path::kSynchronising, members);
  release_synchronised();
}

void Warp::release_synchronised() {
  Mask arrived = 0;
  for (const Path& path : paths_) arrived |= path.state == Path::kSynchronising ? path.lanes : 0;
  for (Path& path : paths_) {
    if (path.state != Path::kSynchronising || (path.members & live_ & ~arrived)) continue;
    path.state = Path::kReady;
    const Time now = block.timeline.tick();
    for_lanes(path.lanes, [&](int lane) { sync_time[lane] = collective_time[lane] = now; });
  }
}

void Warp::wait_at_barrier() {
  at_barrier_ = true;
  rejoin_ = code_;
}

void Warp::fault_at(const Instruction& in, int lane, const std::string& cause) const {
  const Program& program = block.program;
  sim::fault(text(cause, "\n  in kernel ", demangle(program.name), "\n  by ",
                  block.describe_thread(index * kLanes + lane), " of ", block.describe(),
                  program.describe(program.origins[in.origin])));
}

}  // namespace kinema::sim
