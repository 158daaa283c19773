// Every check on a kernel's loads and stores: bounds, alignment, unwritten bytes, and races between threads, blocks and
// streams. Races are found from the order that the program promises, so they show whichever thread happens to run
// first.
#pragma once

#include <cstring>

#include "tests/simulator/machine/block.h"

namespace kinema::sim {

/// The accesses of `kSize` bytes that one instruction makes. The slow paths do not depend on the size.
class AccessBase {
 public:
  /// `flags` are `stamp::kStrong` and `stamp::kSwap`.
  AccessBase(Warp& warp, Space space, Stamp flags)
      : warp_(warp),
        block_(warp.block),
        space_(space),
        stamp_(block_.timeline.now() | flags | Stamp(warp.index * kLanes) << stamp::kThreadShift) {
    if (space == Space::kShared) enter(block_.shared, block_.barrier_time);
  }

  ~AccessBase() {
    if (!touches_.empty()) block_.counter->count_accesses(warp_.index, touches_);
  }

  /// The generic address that `lane` means by `[base + offset]`.
  uint64_t address(Slot base, int64_t offset, int lane) const {
    if (space_ == Space::kShared) return kSharedWindow + static_cast<uint32_t>(warp_[base][lane] + offset);
    return warp_.wide(base, lane) + offset;
  }

  /// Lets a matrix tile have rows that nobody filled. They read as NaN.
  void allow_unwritten() { allows_unwritten_ = true; }

 protected:
  void enter(const Region& region, Time horizon) {
    region_ = region;
    horizon_ = horizon;
    is_tracked_ = true;
    async_ = region.base == kSharedWindow ? block_.async.get() : nullptr;
  }
  /// What only some launches need: counting, and keeping out of the way of asynchronous work.
  void note(int lane, uint64_t address, int size, bool writes) {
    if (async_) check_async(lane, address, writes);
    if (is_counted_) count(lane, address, size, writes);
  }
  void check_async(int lane, uint64_t address, bool writes) const;
  void count(int lane, uint64_t address, int size, bool writes);
  void resolve(int lane, uint64_t address, uint64_t size, uint64_t alignment);
  void check_read(const Cell& cell, Stamp access, uint64_t address) const;
  void check_write(const Cell& cell, Stamp access, uint64_t address, bool changes) const;
  [[noreturn]] void fault(Stamp access, const std::string& cause) const;
  std::string describe(uint64_t address) const;

  void replace_earlier_read(Cell& cell, Stamp access) const;

  /// Keeps one stamp for all recent reads. It may forget a reader, but never invents one.
  void record_read(Cell& cell, Stamp access) const {
    using namespace stamp;
    const Stamp old = cell.read, common = old & access & kBytes;
    if (old >= horizon_ && old < block_.start_time) {  // an earlier block's read races with more than ours would
      if (old < launch_time_) replace_earlier_read(cell, access);
    } else if (old < block_.barrier_time || !common) {
      cell.read = access;
    } else if ((old & kManyWarps) || ((old ^ access) & kWarp)) {
      cell.read = (access & ~kBytes) | common | kManyWarps;
    } else {
      const bool same_thread = !(old & kManyLanes) && !((old ^ access) & kLane);
      const bool is_finished = same_thread || old < warp_.collective_time[thread(access) % kLanes];
      cell.read = is_finished ? access : (access & ~kBytes) | common | kManyLanes;
    }
  }

  Warp& warp_;
  Block& block_;
  const Space space_;
  const Stamp stamp_;
  const Time launch_time_ = block_.timeline.current().start;
  Region region_;           // where the last lane went
  Time horizon_ = 0;        // anything older in the region is ordered before this instruction
  bool is_tracked_ = true;  // whether the region's written bits tell the whole story
  bool allows_unwritten_ = false;
  AsyncWork* async_ = nullptr;  // if the region is shared memory and the block has some

 private:
  void check_order(Stamp earlier, bool wrote, Stamp access, bool writes, uint64_t address) const;
  bool is_ordered(Stamp earlier, bool wrote, int lane) const;
  void check_usable(const Cell& cell, Stamp access, uint64_t address) const;

  const bool is_counted_ = block_.counter != nullptr;
  std::vector<Counter::Touch> touches_;
};

/// The chunks of shared memory that one piece of asynchronous work touches.
class AsyncAccess : AccessBase {
 public:
  AsyncAccess(Warp& warp, int lane, AsyncWork::Id id) : AccessBase(warp, Space::kShared, 0), lane_(lane), id_(id) {}

  const uint8_t* read(uint32_t offset);
  void write(uint32_t offset, const void* value);

 private:
  Cell* locate(uint32_t offset, bool writes);
  Stamp access() const { return stamp_ | Stamp(lane_) << stamp::kThreadShift | stamp::kBytes; }

  const int lane_;
  const AsyncWork::Id id_;
};

template <int kSize>
class Access : public AccessBase {
 public:
  using AccessBase::AccessBase;

  const uint8_t* read(int lane, uint64_t address, uint64_t alignment = kSize) {
    const uint8_t* data = locate(lane, address, alignment, false);
    for_cells(lane, address, [&](Cell& cell, Stamp access) {
      if (cell.write >= horizon_ || (stamp::written(access) & ~cell.write)) check_read(cell, access, address);
      if (!(access & stamp::kStrong)) record_read(cell, access);
    });
    return data;
  }

  /// Calls `f(lane, data)` with what each lane reads at `[base + offset]`.
  template <class F>
  void read_all(const Instruction& in, Mask mask, F f) {
    uint64_t addresses[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) addresses[lane] = address(in.slot[0], in.offset, lane);
    // Once two lanes have read a word, a third adds nothing to its cell.
    const uint8_t* data = nullptr;
    uint64_t last = 1, before_last = 0;
    for_lanes(mask, [&](int lane) {
      const uint64_t at = addresses[lane];
      if (at != last || at != before_last || !region_.cells) data = read(lane, at);
      before_last = std::exchange(last, at);
      f(lane, data);
    });
  }

  void write(int lane, uint64_t address, const void* value) {
    uint8_t* data = locate(lane, address, kSize, true);
    for_cells(lane, address, [&](Cell& cell, Stamp access) {
      if (std::max(cell.write, cell.read) >= horizon_)
        check_write(cell, access, address, std::memcmp(data, value, kSize));
      cell.write = access | stamp::written(access) | (cell.write & stamp::kWritten);
    });
    std::memcpy(data, value, kSize);
  }

  /// Starts an asynchronous write. Any access to these bytes is a fault until `finish_write`.
  void start_write(int lane, uint64_t address, const void* value) {
    std::memcpy(locate(lane, address, kSize, true), value, kSize);
    for_cells(lane, address, [&](Cell& cell, Stamp access) {
      if (std::max(cell.write, cell.read) >= horizon_) check_write(cell, access, address, true);
      cell.write = stamp::kInFlight;
    });
  }

  void finish_write(int lane, uint64_t address) {
    for_cells(lane, address, [&](Cell& cell, Stamp access) { cell.write = access | stamp::kWritten; });
  }

 private:
  uint8_t* locate(int lane, uint64_t address, uint64_t alignment, bool writes) {
    if (!region_.contains(address, kSize) || (address & (alignment - 1))) resolve(lane, address, kSize, alignment);
    note(lane, address, kSize, writes);
    return region_.data + (address - region_.base) + lane * region_.lane_stride;
  }

  /// The words of a vector nearly always share one history, and then they share the work.
  template <class F>
  void for_cells(int lane, uint64_t address, F f) {
    if (!region_.cells) return;
    const Stamp bytes = kSize < 4 ? Stamp{(1u << kSize) - 1} << address % 4 : stamp::kBytes;
    const Stamp access = stamp_ | Stamp(lane) << stamp::kThreadShift | bytes;
    Cell* cells = region_.cells + (address - region_.base) / 4;
    const Cell before = cells[0];
    f(cells[0], access);
    const Cell after = cells[0];
    for (int i = 1; i < kSize / 4; ++i) {
      if (cells[i] == before) {
        cells[i] = after;
      } else {
        f(cells[i], access);
      }
    }
  }
};

}  // namespace kinema::sim
