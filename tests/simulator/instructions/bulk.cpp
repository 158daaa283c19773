// mbarriers, and the copies of the Tensor Memory Accelerator. A cluster is always one block.
#include <optional>

#include "tests/simulator/fault.h"
#include "tests/simulator/machine/access.h"
#include "tests/simulator/machine/tensor_map.h"
#include "tests/simulator/ptx/decoder.h"

namespace kinema::sim {
namespace {

using Mbarrier = AsyncWork::Mbarrier;

constexpr uint32_t kMostArrivals = (1 << 20) - 1;

Space choose_shared(Decoder& d) {
  return d.choose({"shared", "shared::cta", "shared::cluster"}) >= 0 ? Space::kShared : Space::kGeneric;
}

Mbarrier& find_mbarrier(Warp& warp, int lane, uint64_t address) {
  auto& mbarriers = warp.block.async_work().mbarriers;
  const auto found = mbarriers.find(static_cast<uint32_t>(address));
  if (found == mbarriers.end()) warp.fault(lane, "bad mbarrier: it is not initialised. Is a __syncthreads missing?");
  Access<8>(warp, Space::kShared, stamp::kStrong).read(lane, address);  // which must come after its initialisation
  return found->second;
}

uint64_t address_in(Warp& warp, const Instruction& in, int lane) {
  return AccessBase(warp, in.space, 0).address(in.slot[0], in.offset, lane);
}

/// Slots: the barrier, and how many arrivals end a phase.
void initialise(Warp& warp, const Instruction& in, Mask mask) {
  for_lanes(mask, [&](int lane) {
    const uint64_t address = address_in(warp, in, lane), opaque = 0;
    const uint32_t count = warp[in.slot[1]][lane];
    if (count == 0 || count > kMostArrivals) warp.fault(lane, text("bad mbarrier: a count of ", count));
    Access<8>(warp, Space::kShared, 0).write(lane, address, &opaque);
    warp.block.async_work().mbarriers[static_cast<uint32_t>(address)] = {count, count};
  });
}

/// Slots: the barrier, the phase as a result, the number of arrivals, and the bytes to expect.
void arrive(Warp& warp, const Instruction& in, Mask mask) {
  for_lanes(mask, [&](int lane) {
    Mbarrier& barrier = find_mbarrier(warp, lane, address_in(warp, in, lane));
    const uint32_t count = warp[in.slot[2]][lane];
    if (count > barrier.pending) warp.fault(lane, "bad mbarrier: more arrivals than its count in one phase");
    barrier.bytes += warp[in.slot[3]][lane];
    if (barrier.bytes > kMostArrivals) warp.fault(lane, text("bad mbarrier: it expects ", barrier.bytes, " bytes"));
    set_lane<uint64_t>(&warp[in.slot[1]], lane, barrier.phase);
    barrier.pending -= count;
    if (count > 0) warp.publish(barrier.arrived);
    warp.block.has_advanced = true;
    barrier.advance_if_complete();
  });
}

/// Slots: the barrier, the result, and the phase that must be over. Only its parity counts.
void test(Warp& warp, const Instruction& in, Mask mask) {
  uint64_t last = 0;
  const Mbarrier* barrier = nullptr;
  bool any_failed = false;
  for_lanes(mask, [&](int lane) {
    const uint64_t address = address_in(warp, in, lane);
    const bool is_new = std::exchange(last, address) != address;
    if (is_new) barrier = &find_mbarrier(warp, lane, address);
    const bool is_over = ((barrier->phase ^ warp[in.slot[2]][lane]) & 1) != 0;
    warp[in.slot[1]][lane] = is_over;
    any_failed |= !is_over;
    if (!is_over || !is_new) return;
    warp.observe(barrier->released);
    warp.block.async_work().witness(barrier->filled, warp);
  });
  if (any_failed) warp.stall(false);
}

void decode_mbarrier(Decoder& d) {
  d.require({"b64"});
  d.ignore({"release", "acquire", "cta", "cluster"});
  const Space space = choose_shared(d);
  if (d.accept("init")) return void(d.emit_access(initialise, 0, space, {d.slot(1)}));
  if (d.choose({"try_wait", "test_wait"}) >= 0) {
    d.accept("parity");
    return void(d.emit_access(test, 1, space, {d.slot(0), d.slot(2)}));
  }
  if (!d.accept("arrive")) {
    d.require({"expect_tx"});
    return void(d.emit_access(arrive, 0, space, {d.temporary(), d.constant(0), d.slot(1)}));
  }
  const bool expects = d.accept("expect_tx");
  const Slot count = !expects && d.operand_count() > 2 ? d.slot(2) : d.constant(1);
  d.emit_access(arrive, 1, space, {d.slot(0), count, expects ? d.slot(2) : d.constant(0)});
}

/// The slots of a tensor copy. The first is its place in shared memory, and the mode is its rank.
enum CopySlot { kMap = 1, kBarrier, kCoordinates, kTaps = kCoordinates + TensorMap::kMaxRank };

/// One lane's copy of a box.
class TensorCopy {
 public:
  TensorCopy(Warp& warp, const Instruction& in, int lane)
      : warp_(warp), lane_(lane), shared_(static_cast<uint32_t>(address_in(warp, in, lane))) {
    read_map(warp.wide(in.slot[kMap], lane));
    if (map_.rank != in.mode || map_.is_im2col != (in.slot[kTaps] != kNoSlot)) {
      fail("the instruction's rank or mode is not the map's");
    }
    if (shared_ % 128) fail(text("shared address ", shared_, " is not a multiple of 128"));
    for (int axis = 0; axis < map_.rank; ++axis)
      start_[axis] = get_lane<int32_t>(&warp[in.slot[kCoordinates + axis]], lane);
    for (int axis = 1; map_.is_im2col && axis + 1 < map_.rank; ++axis) {
      taps_[axis] = get_lane<uint16_t>(&warp[in.slot[kTaps + axis - 1]], lane);
      if (taps_[axis] >> 16 / (map_.rank - 2)) fail(text("the im2col offset ", taps_[axis], " is too large"));
      if (start_[axis] < map_.lower[axis - 1] || start_[axis] >= windows_end(axis)) {
        fail(text("coordinate ", start_[axis], " of axis ", axis, " is outside the map's corners"));
      }
    }
  }

  /// What lies outside the tensor arrives as zeros. Returns the size of the box.
  uint32_t load(AsyncWork::Id id) {
    AsyncAccess shared(warp_, lane_, id);
    Access<kChunkBytes> chunks(warp_, Space::kGlobal, 0);
    Access<1> bytes(warp_, Space::kGlobal, 0);
    return for_chunks([&](uint32_t offset, uint64_t global, uint32_t inside) {
      uint8_t value[kChunkBytes] = {};
      if (inside == kChunkBytes) std::memcpy(value, chunks.read(lane_, global), kChunkBytes);
      for (uint32_t i = 0; i < inside % kChunkBytes; ++i) value[i] = *bytes.read(lane_, global + i);
      shared.write(offset, value);
    });
  }

  /// What lies outside the tensor is dropped.
  void store(AsyncWork::Id id) {
    if (*std::min_element(start_.begin(), start_.end()) < 0) fail("a store has a negative coordinate");
    AsyncAccess shared(warp_, lane_, id);
    Access<kChunkBytes> chunks(warp_, Space::kGlobal, 0);
    Access<1> bytes(warp_, Space::kGlobal, 0);
    for_chunks([&](uint32_t offset, uint64_t global, uint32_t inside) {
      if (inside == kChunkBytes) chunks.write(lane_, global, shared.read(offset));
      for (uint32_t i = 0; i < inside % kChunkBytes; ++i) bytes.write(lane_, global + i, shared.read(offset) + i);
    });
  }

 private:
  using Point = std::array<int64_t, TensorMap::kMaxRank>;

  [[noreturn]] void fail(const std::string& why) const { warp_.fault(lane_, "bad tensor copy: " + why); }

  void read_map(uint64_t address) {
    if (address >> 56 == kLocalWindow >> 56 || address >> 56 == kSharedWindow >> 56) {
      fail("the map must be in global memory or a __grid_constant__ parameter");
    }
    Access<16> access(warp_, Space::kGeneric, 0);
    uint8_t bytes[TensorMap::kBytes];
    for (int i = 0; i < TensorMap::kBytes; i += 16) {
      std::memcpy(bytes + i, access.read(lane_, address + i, i == 0 ? TensorMap::kAlignment : 16), 16);
    }
    std::memcpy(&map_, bytes, sizeof map_);
    if (map_.magic != TensorMap::kMagic) fail("this is not a tensor map");
  }

  int64_t windows_end(int axis) const { return static_cast<int64_t>(map_.sizes[axis]) + map_.upper[axis - 1]; }

  /// Moves to the next row of the box. With im2col that is the next window, which may be in the next image.
  void advance(Point& at) const {
    for (int axis = 1; axis < map_.rank; ++axis) {
      at[axis] += map_.steps[axis];
      if (axis + 1 == map_.rank) return;
      if (at[axis] < (map_.is_im2col ? windows_end(axis) : start_[axis] + map_.box[axis] * map_.steps[axis])) return;
      at[axis] = map_.is_im2col ? map_.lower[axis - 1] : start_[axis];
    }
  }

  std::optional<uint64_t> row_address(const Point& at) const {
    uint64_t address = map_.address;
    for (int axis = 1; axis < map_.rank; ++axis) {
      const auto position = static_cast<uint64_t>(at[axis] + taps_[axis]);
      if (position >= map_.sizes[axis]) return std::nullopt;
      address += position * map_.strides[axis - 1];
    }
    return address;
  }

  /// Calls `f(shared offset, global address, bytes inside the tensor)` for each chunk, and returns their size.
  template <class F>
  uint32_t for_chunks(F f) const {
    const int64_t first = start_[0] * map_.element_bytes, end = first + int64_t{map_.box[0]} * map_.element_bytes;
    const auto row_bytes = static_cast<int64_t>(map_.sizes[0] * map_.element_bytes);
    if (first % kChunkBytes) fail(text("the box starts ", first, " bytes into a row; expected a multiple of 16"));
    int64_t rows = 1;
    for (int axis = 1; axis < (map_.is_im2col ? 2 : map_.rank); ++axis) rows *= map_.box[axis];
    uint32_t offset = shared_;
    for (Point at = start_; rows-- > 0; advance(at)) {
      const std::optional<uint64_t> row = row_address(at);
      for (int64_t byte = first; byte < end; byte += kChunkBytes, offset += kChunkBytes) {
        const int64_t inside = row && byte >= 0 ? std::clamp<int64_t>(row_bytes - byte, 0, kChunkBytes) : 0;
        f(swizzled(offset, map_.swizzle_span), row.value_or(0) + byte, static_cast<uint32_t>(inside));
      }
    }
    return offset - shared_;
  }

  Warp& warp_;
  const int lane_;
  const uint32_t shared_;
  TensorMap map_{};
  Point start_{}, taps_{};
};

void load_tensor(Warp& warp, const Instruction& in, Mask mask) {
  for_lanes(mask, [&](int lane) {
    Mbarrier& barrier = find_mbarrier(warp, lane, kSharedWindow + warp[in.slot[kBarrier]][lane]);
    if (!barrier.filling) barrier.filling = warp.block.async_work().start(AsyncWork::kLoad, warp);
    barrier.bytes -= TensorCopy(warp, in, lane).load(barrier.filling);
    barrier.advance_if_complete();
  });
}

void store_tensor(Warp& warp, const Instruction& in, Mask mask) {
  const AsyncWork::Id id = warp.block.async_work().open_group(AsyncWork::kStore, warp);
  for_lanes(mask, [&](int lane) { TensorCopy(warp, in, lane).store(id); });
}

void commit_stores(Warp& warp, const Instruction&, Mask) { ++warp.stores.committed; }

void wait_for_stores(Warp& warp, const Instruction& in, Mask) {
  const uint32_t committed = warp.stores.committed;
  warp.block.async_work().finish_groups(AsyncWork::kStore, warp, committed - std::min(committed, in.mode));
}

/// The slot of `base + offset`, for an operand `[base + offset, ...]`.
Slot address_slot(Decoder& d, size_t i) {
  if (d.operand(i).kind != Operand::kAddress) d.unsupported("expected an address");
  Operand base = d.operand(i).items[0];
  base.offset = d.operand(i).offset;
  return d.slot(base);
}

void map_address(Warp& warp, const Instruction& in, Mask mask) {
  for_lanes(mask, [&](int lane) {
    if (warp[in.slot[2]][lane] != 0) warp.fault(lane, "mapa: a cluster has only block 0");
  });
  warp.write(in.slot[0], warp[in.slot[1]], mask);
}

void decode_map_address(Decoder& d) {
  d.require({"shared::cluster"});
  d.require({"u32"});
  d.emit(map_address, d.all_slots());
}

}  // namespace

void decode_bulk_copy(Decoder& d) {
  if (d.accept("commit_group")) return void(d.emit(commit_stores));
  if (d.accept("wait_group")) {
    d.accept("read");
    return void(d.emit(wait_for_stores).mode = d.immediate(0));
  }
  if (d.accept("prefetch")) return d.ignore({"L2", "global"});
  d.require({"tensor"});
  d.require({"global"});
  d.require({"shared::cta", "shared::cluster"});
  d.ignore({"tile", "L2::cache_hint"});
  const size_t rank = d.require({"1d", "2d", "3d", "4d", "5d"}) + 1;
  const bool loads = d.require({"bulk_group", "mbarrier::complete_tx::bytes"});
  const Operand& tensor = d.operand(loads ? 1 : 0);
  if (tensor.items.size() != 2 || tensor.items[1].items.size() != rank) d.unsupported("expected [map, {coordinates}]");

  Decoder::Slots slots = {address_slot(d, loads ? 1 : 0), loads ? address_slot(d, 2) : kNoSlot};
  for (const Operand& coordinate : tensor.items[1].items) slots.push_back(d.slot(coordinate));
  slots.resize(kTaps - 1, kNoSlot);
  if (loads && d.accept("im2col")) {
    for (Slot tap : d.slots(3)) slots.push_back(tap);
  }
  d.emit_access(loads ? load_tensor : store_tensor, loads ? 0 : 1, Space::kShared, slots).mode = rank;
}

Opcodes bulk_opcodes() { return {{"mbarrier", decode_mbarrier}, {"mapa", decode_map_address}}; }

}  // namespace kinema::sim
