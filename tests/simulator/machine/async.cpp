#include "tests/simulator/machine/async.h"

#include "tests/simulator/fault.h"
#include "tests/simulator/machine/block.h"

namespace kinema::sim {

void AsyncWork::Mbarrier::advance_if_complete() {
  if (pending != 0 || bytes != 0) return;
  ++phase;
  pending = expected;
  released = arrived;
  filled = std::exchange(filling, 0);
}

AsyncWork::Id AsyncWork::start(Kind kind, const Warp& warp) {
  work_.push_back({kind, &warp.current()});
  return static_cast<Id>(work_.size() - 1);
}

AsyncWork::Id AsyncWork::open_group(Kind kind, Warp& warp) {
  Warp::Groups& own = kind == kStore ? warp.stores : warp.products;
  std::vector<Id>& ids = groups(kind, warp);
  own.used = own.committed + 1;
  if (ids.size() < own.used) ids.resize(own.used);
  if (!ids[own.committed]) ids[own.committed] = start(kind, warp);
  return ids[own.committed];
}

bool AsyncWork::joins_product(Warp& warp, const Product& product) {
  std::vector<Product>& issued = issued_[warp.index / kGroupWarps];
  if (warp.issued_products == issued.size()) issued.push_back(product);
  return issued[warp.issued_products++] == product;
}

void AsyncWork::finish_groups(Kind kind, Warp& warp, uint32_t count) {
  Warp::Groups& own = kind == kStore ? warp.stores : warp.products;
  const std::vector<Id>& ids = groups(kind, warp);
  for (; own.finished < count; ++own.finished) witness(own.finished < ids.size() ? ids[own.finished] : 0, warp);
}

void AsyncWork::witness(Id id, const Warp& warp) {
  Work& work = work_[id];
  if (work.witnesses & kLaneBit[warp.index]) return;
  work.witnesses |= kLaneBit[warp.index];
  work.cleared |= kLaneBit[warp.index];
  work.waited_at[warp.index] = warp.block.timeline.tick();
}

bool AsyncWork::has_finished(Id id, const Warp& warp) {
  Work& work = work_[id];
  if (work.cleared & kLaneBit[warp.index]) return true;
  for_lanes(work.witnesses, [&](int other) {
    if (work.waited_at[other] < std::max(warp.block.barrier_time, warp.known[other])) {
      work.cleared |= kLaneBit[warp.index];
    }
  });
  return work.cleared & kLaneBit[warp.index];
}

AsyncWork::Id AsyncWork::obstacle(uint32_t offset, const Warp& warp, bool writes) {
  const Chunk& chunk = chunks_[offset / kChunkBytes];
  if (!has_finished(chunk.writer, warp)) return chunk.writer;
  if (!writes) return 0;
  for (const Id reader : chunk.readers) {
    if (reader && !has_finished(reader, warp)) return reader;
  }
  return 0;
}

AsyncWork::Id AsyncWork::abandoned() const {
  const auto found = std::find_if(work_.begin(), work_.end(), [](const Work& work) { return !work.witnesses; });
  return found == work_.end() ? 0 : static_cast<Id>(found - work_.begin());
}

std::string AsyncWork::describe(Id id, const Program& program) const {
  constexpr const char* kDoing[] = {"a tensor copy may still be writing", "a tensor copy may still be reading",
                                    "wgmma may still be reading"};
  return text(kDoing[work_[id].kind], " it, issued", program.describe(program.origins[work_[id].instruction->origin]));
}

}  // namespace kinema::sim
