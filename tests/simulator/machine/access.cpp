#include "tests/simulator/machine/access.h"

#include "tests/simulator/fault.h"

namespace kinema::sim {

using namespace stamp;

void AccessBase::fault(Stamp access, const std::string& cause) const { warp_.fault(thread(access) % kLanes, cause); }

std::string AccessBase::describe(uint64_t address) const {
  const uint64_t offset = address - region_.base;
  if (region_.base != kSharedWindow) return text("offset ", offset, " of an allocation of ", region_.size, " bytes");
  Extent variable{block_.program.dynamic_shared_offset, block_.launch.dynamic_shared_bytes};
  const auto distance = [&](Extent e) {
    return offset < e.offset ? e.offset - offset : offset - std::min<uint64_t>(offset, e.offset + e.size);
  };
  for (const Extent& other : block_.program.shared_variables) {
    if (distance(other) < distance(variable)) variable = other;
  }
  return text("offset ", static_cast<int64_t>(offset - variable.offset), " of a shared array of ", variable.size,
              " bytes");
}

void AccessBase::resolve(int lane, uint64_t address, uint64_t size, uint64_t alignment) {
  const uint64_t window = address >> 56 << 56;
  const Space space = window == kSharedWindow      ? Space::kShared
                      : window == kLocalWindow     ? Space::kLocal
                      : window == kParameterWindow ? Space::kGeneric
                                                   : Space::kGlobal;
  if (space_ != Space::kGeneric && space_ != space) {
    warp_.fault(lane, text("wrong state space: ", hex(address), " is not in the memory that the instruction names"));
  }

  if (space == Space::kGlobal) {
    const Allocation* allocation = block_.memory.find(address, size);
    if (!allocation) warp_.fault(lane, block_.memory.describe_miss(address, size));
    enter(*allocation, std::min(block_.timeline.horizon(), warp_.has_waited ? kGap : block_.timeline.unfinished()));
    is_tracked_ = allocation->kind == Allocation::kDevice && !block_.launch.ends_only;
  } else if (space == Space::kShared) {
    enter(block_.shared, block_.barrier_time);
    if (!region_.contains(address, size))
      warp_.fault(lane, text("out of bounds: ", size, " bytes at ", describe(address)));
  } else {
    const uint32_t frame = block_.program.local_bytes;
    std::vector<uint8_t>& parameters = block_.launch.parameters;
    enter(space == Space::kLocal ? Region{window, frame, warp_.local, nullptr, frame}
                                 : Region{window, parameters.size(), parameters.data()},
          0);
    if (!region_.contains(address, size)) {
      warp_.fault(lane, text("out of bounds: ", size, " bytes at offset ", address - window, " of ", region_.size,
                             space == Space::kLocal ? " bytes of local memory" : " bytes of parameters"));
    }
  }
  if (address % alignment) warp_.fault(lane, text("misaligned address: ", alignment, " bytes at ", describe(address)));
}

void AccessBase::count(int lane, uint64_t address, int size, bool writes) {
  if (region_.cells) touches_.push_back({address, lane, size, writes});
}

void AccessBase::check_async(int lane, uint64_t address, bool writes) const {
  if (const AsyncWork::Id id = async_->obstacle(static_cast<uint32_t>(address), warp_, writes)) {
    warp_.fault(lane, text("asynchronous work in flight: ", describe(address), " is ", writes ? "written" : "read",
                           " while ", async_->describe(id, block_.program), "\nand not waited for before this,"));
  }
}

void AccessBase::check_usable(const Cell& cell, Stamp access, uint64_t address) const {
  if (cell.write == kGap) fault(access, text("out of bounds: ", describe(address)));
  if (cell.write == kInFlight) {
    fault(access,
          text("asynchronous copy in flight: ", describe(address), " is used before cp.async has been waited for"));
  }
}

void AccessBase::check_read(const Cell& cell, Stamp access, uint64_t address) const {
  check_usable(cell, access, address);
  if ((written(access) & ~cell.write) && is_tracked_ && !allows_unwritten_) {
    fault(access, text("unwritten memory: read of ", describe(address),
                       region_.base == kSharedWindow ? ". Is a __syncthreads missing?" : ""));
  }
  if (!(cell.write & kSwap)) check_order(cell.write, true, access, false, address);
}

// Storing the value that is already there changes nothing for any other thread.
void AccessBase::check_write(const Cell& cell, Stamp access, uint64_t address, bool changes) const {
  check_usable(cell, access, address);
  if (!changes && !(written(access) & ~cell.write) && cell.write >= block_.timeline.current().start) return;
  check_order(cell.write, true, access, true, address);
  check_order(block_.memory.displaced_read(cell), false, access, true, address);
  if (!(access & kSwap)) check_order(cell.read, false, access, true, address);
}

void AccessBase::replace_earlier_read(Cell& cell, Stamp access) const {
  block_.memory.displace_read(cell);
  cell.read = access;
}

bool AccessBase::is_ordered(Stamp earlier, bool wrote, int lane) const {
  if (earlier < block_.start_time) return block_.was_released(earlier);
  if (earlier < block_.barrier_time) return true;
  const int other_warp = thread(earlier) / kLanes, other_lane = thread(earlier) % kLanes;
  if (other_warp == warp_.index && !(earlier & kManyWarps)) {
    if (other_lane == lane && !(earlier & kManyLanes)) return true;
    const auto& met = wrote ? warp_.sync_time : warp_.collective_time;
    if (earlier < met[lane] && earlier < met[other_lane]) return true;
  }
  return earlier < warp_.known[other_warp] || block_.was_released(earlier);
}

void AccessBase::check_order(Stamp earlier, bool wrote, Stamp access, bool writes, uint64_t address) const {
  if (earlier < horizon_ || !(earlier & access & kBytes) || (earlier & access & kStrong)) return;
  const char *verb = writes ? "writes" : "reads", *earlier_verb = wrote ? "wrote" : "read";
  const Timeline& timeline = block_.timeline;
  if (earlier < timeline.current().start) {
    if (const Operation* other = timeline.unordered(earlier))
      fault(access, timeline.describe_race(verb, *other, earlier_verb));
    if (!warp_.has_waited && earlier >= timeline.unfinished()) {
      const Operation& other = timeline.operation_at(earlier);
      if (other.stream != timeline.current().stream) return;
      fault(access, text("missing griddepcontrol.wait: this thread ", verb, " ", describe(address), ", which ",
                         demangle(other.name), " ", earlier_verb, " and may not have finished"));
    }
    return;
  }
  if (is_ordered(earlier, wrote, thread(access) % kLanes)) return;
  // Without the other blocks' work, addresses that come from data collide.
  if (block_.launch.ends_only && region_.base != kSharedWindow) return;

  const std::string what = text("this thread ", verb, " ", describe(address), ", which ");
  if (earlier < block_.start_time) fault(access, text("race between blocks: ", what, "another block ", earlier_verb));
  const bool same_warp = !((earlier ^ access) & kWarp) && !(earlier & kManyWarps);
  fault(access, text("race between threads: ", what,
                     earlier & (kManyLanes | kManyWarps) ? "several threads" : block_.describe_thread(thread(earlier)),
                     " ", earlier_verb, ", with no ", same_warp ? "__syncwarp" : "__syncthreads", " between"));
}

Cell* AsyncAccess::locate(uint32_t offset, bool writes) {
  const uint64_t address = kSharedWindow + offset;
  if (!region_.contains(address, kChunkBytes)) resolve(lane_, address, kChunkBytes, kChunkBytes);
  check_async(lane_, address, writes);
  return region_.cells + offset / 4;
}

// What a thread has stored is seen only after a proxy fence, by the writer's warp or by the reader's.
const uint8_t* AsyncAccess::read(uint32_t offset) {
  const Cell* cells = locate(offset, false);
  for (const Cell* cell = cells; cell < cells + kChunkBytes / 4; ++cell) {
    if (cell->write == kWritten) continue;
    check_read(*cell, access(), kSharedWindow + offset);
    const int writer = thread(cell->write);
    if (cell->write < std::max(warp_.proxy_fence_time, block_.warps[writer / kLanes].proxy_fence_time)) continue;
    fault(access(), text("missing fence.proxy.async: ", describe(kSharedWindow + offset), " was stored by ",
                         block_.describe_thread(writer), ", and is read asynchronously"));
  }
  async_->record_read(offset, id_, warp_);
  return region_.data + offset;
}

void AsyncAccess::write(uint32_t offset, const void* value) {
  Cell* cells = locate(offset, true);
  for (Cell* cell = cells; cell < cells + kChunkBytes / 4; ++cell) {
    if (std::max(cell->write, cell->read) >= horizon_) check_write(*cell, access(), kSharedWindow + offset, true);
    *cell = {.write = kWritten};  // at no time: the order is now AsyncWork's to judge
  }
  async_->record_write(offset, id_);
  std::memcpy(region_.data + offset, value, kChunkBytes);
}

}  // namespace kinema::sim
