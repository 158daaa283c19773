#include "tests/simulator/machine/block.h"

#include <algorithm>
#include <cstring>

#include "tests/simulator/fault.h"

namespace kinema::sim {
namespace {

/// Rounds in which warps only fail to wait, before that is a deadlock. Programs peek at a barrier, and then go on.
constexpr int kMostIdleRounds = 64;

/// Storage that outlives a launch, so that the next one finds its pages mapped. Launches never overlap.
template <class T, int kUse = 0>
T* scratch(size_t count) {
  static auto& storage = *new std::vector<T>;
  if (storage.size() < count) storage = std::vector<T>(count);
  return storage.data();
}

void set_vector(Warp& warp, Slot slot, Dim3 value) {
  warp[slot].fill(value.x);
  warp[slot + 1].fill(value.y);
  warp[slot + 2].fill(value.z);
}

}  // namespace

std::string Dim3::describe() const { return text("(", x, ", ", y, ", ", z, ")"); }

Block::Block(const Program& program, Launch& launch, Memory& memory, Timeline& timeline)
    : program(program), launch(launch), memory(memory), timeline(timeline) {
  if (launch.is_counted) counter = std::make_unique<Counter>(program.name);
  shared.base = kSharedWindow;
  shared.size = program.dynamic_shared_offset + launch.dynamic_shared_bytes;
  shared.data = scratch<uint8_t>(shared.size);
  shared.cells = scratch<Cell>(shared.size / 4 + 1);

  const size_t count = (launch.threads.count() + kLanes - 1) / kLanes;
  const size_t local_bytes = size_t{program.local_bytes} * kLanes;
  Lanes* registers = scratch<Lanes>(count * program.slots);
  uint8_t* local = scratch<uint8_t, 1>(count * local_bytes + 1);
  warps.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    set_launch_registers(warps.emplace_back(*this, i, registers + i * program.slots, local + i * local_bytes));
  }
}

void Block::set_launch_registers(Warp& warp) {
  for (const auto& [slot, value] : program.constants) {
    warp[slot].fill(static_cast<uint32_t>(value));
    warp[slot + 1].fill(static_cast<uint32_t>(value >> 32));
  }
  set_vector(warp, kBlockSize, launch.threads);
  set_vector(warp, kGridSize, launch.grid);
  warp[kWarpIndex].fill(warp.index);
  warp[kDynamicSharedSize].fill(launch.dynamic_shared_bytes);
  warp[kDynamicSharedAddress].fill(program.dynamic_shared_offset);
  warp[kDynamicSharedAddress + 1].fill(0);
  for (int lane = 0; lane < kLanes; ++lane) {
    const Dim3 thread = launch.threads.unflatten(warp.index * kLanes + lane);
    const Mask self = kLaneBit[lane], below = self - 1;
    warp[kThreadIndex][lane] = thread.x;
    warp[kThreadIndex + 1][lane] = thread.y;
    warp[kThreadIndex + 2][lane] = thread.z;
    warp[kLaneIndex][lane] = lane;
    warp[kLanesEqual][lane] = self;
    warp[kLanesBelow][lane] = below;
    warp[kLanesUpTo][lane] = below | self;
    warp[kLanesAbove][lane] = ~(below | self);
    warp[kLanesFrom][lane] = ~below;
  }
}

void Block::reset_memory() {
  std::memset(warps[0].local, kUnwrittenByte, warps.size() * kLanes * program.local_bytes);
  std::memset(shared.data, kUnwrittenByte, shared.size);
  Cell* done = shared.cells;
  const auto open = [&](Extent variable) {
    Cell* first = shared.cells + variable.offset / 4;
    std::fill(done, first, Cell{.write = stamp::kGap});
    done = shared.cells + (variable.offset + variable.size + 3) / 4;
    std::fill(first, done, Cell{});
  };
  for (const Extent& variable : program.shared_variables) open(variable);
  open({program.dynamic_shared_offset, launch.dynamic_shared_bytes});
}

void Block::run_grid() {
  if (launch.starts_early) timeline.start_early();
  const uint64_t last = launch.grid.count() - 1;
  for (uint64_t index = 0; index < (launch.ends_only ? std::min<uint64_t>(last, 1) : last); ++index) run(index);
  run(last);
  if (launch.starts_early && !has_waited) {
    fault(text("missing griddepcontrol.wait: kernel ", demangle(program.name),
               " starts early, and may end before those in front of it"));
  }
}

void Block::run(uint64_t index) {
  index_ = index;
  start_time = barrier_time = timeline.tick();
  barriers_ = {};
  has_acquired_ = false;
  async.reset();
  spare_registers = 0;
  if (counter) counter->start_block();
  reset_memory();
  for (Warp& warp : warps) {
    const uint64_t threads = launch.threads.count() - warp.index * kLanes;
    set_vector(warp, kBlockIndex, launch.grid.unflatten(index));
    warp.start(program.code.data(), threads >= kLanes ? kAllLanes : kLaneBit[threads] - 1);
    live_warps_ |= kLaneBit[warp.index];
  }
  run_warps();
  if (const AsyncWork::Id id = async ? async->abandoned() : 0) {
    fault(text("asynchronous work in flight: ", describe(), " of kernel ", demangle(program.name),
               " gives up its shared memory while ", async->describe(id, program)));
  }
}

void Block::run_warps() {
  for (int idle_rounds = 0; live_warps_; ++idle_rounds) {
    if (idle_rounds == kMostIdleRounds) report_deadlock();
    for (Warp& warp : warps) {
      if (!warp.live() || warp.at_barrier()) continue;
      warp.run();
      if (!warp.stalled_at()) idle_rounds = 0;
      if (warp.live()) continue;
      live_warps_ &= ~kLaneBit[warp.index];
      for (Barrier& barrier : barriers_) open_if_complete(barrier);  // as on hardware, nobody waits for the departed
    }
    if (std::exchange(has_advanced, false)) idle_rounds = 0;
  }
}

void Block::report_deadlock() const {
  for (const Warp& warp : warps) {
    if (!warp.live() || !warp.stalled_at()) continue;
    warp.fault_at(*warp.stalled_at(), std::countr_zero(warp.live()), "deadlock: no warp can end this wait");
  }
  const Warp& stuck = warps[std::countr_zero(live_warps_)];
  stuck.fault(std::countr_zero(stuck.live()), "deadlock: every warp waits at a barrier that too few threads reach");
}

void Block::arrive(Warp& warp, const Arrival& arrival) {
  const int lane = std::countr_zero(warp.live());
  if (arrival.barrier >= barriers_.size() || arrival.threads % kLanes) {
    warp.fault(lane, text("bad barrier: number ", arrival.barrier, " for ", arrival.threads,
                          " threads; expected a number below 16 and whole warps"));
  }
  Barrier& barrier = barriers_[arrival.barrier];
  if (barrier.arrived && arrival.aligned && !arrival.threads && barrier.instruction != &warp.current()) {
    warp.fault(lane,
               text("divergent barrier: warp ", std::countr_zero(barrier.arrived), " waits at another one,",
                    program.describe(program.origins[barrier.instruction->origin]), "\nwhile this one is reached"));
  }
  barrier.instruction = &warp.current();
  barrier.threads = arrival.threads;
  barrier.arrived |= kLaneBit[warp.index];
  barrier.tally.threads += std::popcount(warp.live());
  barrier.tally.votes += std::popcount(arrival.votes);
  if (arrival.threads) warp.publish(barrier_clocks_[arrival.barrier]);
  if (arrival.waits) {
    barrier.waiting |= kLaneBit[warp.index];
    warp.wait_at_barrier();
  }
  open_if_complete(barrier);
}

void Block::open_if_complete(Barrier& barrier) {
  if (!barrier.arrived) return;
  const uint32_t arrived_threads = std::popcount(barrier.arrived) * kLanes;
  if (barrier.threads ? arrived_threads < barrier.threads : (live_warps_ & ~barrier.arrived) != 0) return;
  const Time now = timeline.tick();
  if (barrier.waiting == live_warps_) barrier_time = now;
  for_lanes(barrier.waiting, [&](int index) {
    if (barrier.threads) warps[index].observe(barrier_clocks_[&barrier - barriers_.data()]);
    warps[index].pass_barrier();
    tallies_[index] = barrier.tally;
  });
  barrier = {};
}

void Block::release() {
  if (released_.empty() || released_.back().start != start_time) released_.push_back({start_time, 0});
  released_.back().end = timeline.tick();
}

bool Block::was_released(Time time) const {
  const auto found =
      std::partition_point(released_.begin(), released_.end(), [&](Interval i) { return i.end <= time; });
  return has_acquired_ && found != released_.end() && found->start <= time;
}

}  // namespace kinema::sim
