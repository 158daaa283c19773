// Loads, stores, atomics, fences and asynchronous copies.
#include "tests/simulator/fault.h"
#include "tests/simulator/instructions/types.h"
#include "tests/simulator/machine/access.h"
#include "tests/simulator/ptx/assembler.h"

namespace kinema::sim {
namespace {

// Constants live in global memory. A parameter is the kernel's own or, for a call, in local memory.
Space choose_space(Decoder& d) {
  if (d.choose({"global", "const"}) >= 0) return Space::kGlobal;
  if (d.choose({"shared", "shared::cta"}) >= 0) return Space::kShared;
  if (d.accept("local")) return Space::kLocal;
  d.choose({"param", "param::entry", "param::func"});
  return Space::kGeneric;
}

void ignore_cache_hints(Decoder& d) {
  d.ignore({"ca", "cg", "cs", "lu", "wb", "wt", "nc", "L1::evict_normal", "L1::evict_unchanged", "L1::evict_first",
            "L1::evict_last", "L1::no_allocate", "L2::evict_normal", "L2::evict_first", "L2::evict_last", "L2::64B",
            "L2::128B", "L2::256B", "L2::cache_hint"});
}

void release(Warp& warp, const Instruction&, Mask) { warp.block.release(); }

/// Consumes the ordering and scope of an access, emits its fence if it has one, and returns its stamp's flags.
uint32_t choose_ordering(Decoder& d) {
  d.ignore({"weak", "cta", "gpu", "sys"});
  const int ordering = d.choose({"release", "acq_rel", "acquire", "relaxed", "volatile", "cv"});
  if (ordering == 0 || ordering == 1) d.emit(release);
  return ordering < 0 ? 0 : stamp::kStrong;
}

// Slot 0 is the address and the next kCount are words, or narrower elements, in memory's order.
template <class T, int kCount>
struct Transfer {
  static Handler handler(bool loads) { return loads ? vectorised<load>() : vectorised<store>(); }

  static void load(Warp& warp, const Instruction& in, Mask mask) {
    Access<sizeof(T) * kCount> access(warp, in.space, in.mode);
    if (in.mode & stamp::kStrong) warp.block.acquire();
    Lanes loaded[kCount] = {};
    access.read_all(in, mask, [&](int lane, const uint8_t* data) {
      T values[kCount];
      std::memcpy(values, data, sizeof values);
      for (int i = 0; i < kCount; ++i) loaded[i][lane] = values[i];
    });
    for (int i = 0; i < kCount; ++i) warp.write(in.slot[1 + i], loaded[i], mask);
  }

  static void store(Warp& warp, const Instruction& in, Mask mask) {
    Access<sizeof(T) * kCount> access(warp, in.space, in.mode);
    for_lanes(mask, [&](int lane) {
      T values[kCount];
      for (int i = 0; i < kCount; ++i) values[i] = static_cast<T>(warp[in.slot[1 + i]][lane]);
      access.write(lane, access.address(in.slot[0], in.offset, lane), values);
    });
  }
};

template <class T>
Handler transfer(Decoder& d, bool loads, size_t count) {
  switch (count) {
    case 1: return Transfer<T, 1>::handler(loads);
    case 2: return Transfer<T, 2>::handler(loads);
    case 4: return Transfer<T, 4>::handler(loads);
    default: d.unsupported();
  }
}

/// The same value for every lane, with nothing to check at run time.
void load_parameter(Warp& warp, const Instruction& in, Mask mask) {
  uint32_t value = 0;
  const uint8_t* from = warp.block.launch.parameters.data() + in.offset;
  in.mode == 4 ? std::memcpy(&value, from, 4) : std::memcpy(&value, from, in.mode);
  Lanes all;
  all.fill(value);
  warp.write(in.slot[0], all, mask);
}

template <bool kLoads>
void load_or_store(Decoder& d) {
  const Type type = d.type();
  const Space space = choose_space(d);
  const uint32_t flags = choose_ordering(d);
  ignore_cache_hints(d);
  d.choose({"v2", "v4"});
  const Decoder::Slots values = d.slots(kLoads ? 0 : 1);
  const int unit = std::min(type.bytes, 4);
  Decoder::Slots parts;
  for (Slot value : values) {
    for (int half = 0; half * 4 < type.bytes; ++half) parts.push_back(value + half);
  }

  const Operand& address = d.operand(kLoads ? 1 : 0);
  const auto parameter =
      kLoads && !address.items.empty() ? d.assembler.kernel_parameter(address.items[0].text) : std::nullopt;
  if (parameter && address.offset >= 0 && address.offset + parts.size() * unit <= parameter->size) {
    for (size_t i = 0; i < parts.size(); ++i) {
      Instruction& in = d.emit(vectorised<load_parameter>(), {parts[i]});
      in.offset = parameter->offset + address.offset + static_cast<int64_t>(i) * unit;
      in.mode = unit;
    }
  } else {
    const auto handler = unit == 1 ? transfer<uint8_t> : unit == 2 ? transfer<uint16_t> : transfer<uint32_t>;
    d.emit_access(handler(d, kLoads, parts.size()), kLoads ? 1 : 0, space, parts).mode = flags;
  }
  for (size_t i = 0; kLoads && i < values.size(); ++i) {
    if (type.is_signed() && type.bytes == 1) d.map([](int8_t x) { return int32_t{x}; }, {values[i], values[i]});
    if (type.is_signed() && type.bytes == 2) d.map([](int16_t x) { return int32_t{x}; }, {values[i], values[i]});
    d.extend(values[i], type);
  }
}

/// Slots: the address, the result, and the two operands of `F(old, b, c)`.
template <class T, class F>
void update(Warp& warp, const Instruction& in, Mask mask) {
  Access<sizeof(T)> access(warp, in.space, in.mode);
  warp.block.acquire();
  for_lanes(mask, [&](int lane) {
    const uint64_t address = access.address(in.slot[0], in.offset, lane);
    T old;
    std::memcpy(&old, access.read(lane, address), sizeof old);
    const T updated = F{}(old, get_lane<T>(&warp[in.slot[2]], lane), get_lane<T>(&warp[in.slot[3]], lane));
    access.write(lane, address, &updated);
    set_lane(&warp[in.slot[1]], lane, old);
  });
}

template <class T, class F>
Handler updater(F) {
  return update<T, F>;
}

template <class T>
Handler integer_update(Decoder& d) {
  switch (d.require({"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"})) {
    case 0: return updater<T>([](T old, T b, T) -> T { return old + b; });
    case 1: return updater<T>([](T old, T b, T) -> T { return std::min(old, b); });
    case 2: return updater<T>([](T old, T b, T) -> T { return std::max(old, b); });
    case 3: return updater<T>([](T old, T b, T) -> T { return old & b; });
    case 4: return updater<T>([](T old, T b, T) -> T { return old | b; });
    case 5: return updater<T>([](T old, T b, T) -> T { return old ^ b; });
    case 6: return updater<T>([](T old, T b, T) -> T { return old >= b ? 0 : old + 1; });
    case 7: return updater<T>([](T old, T b, T) -> T { return old == 0 || old > b ? b : old - 1; });
    case 8: return updater<T>([](T, T b, T) { return b; });
    default: return updater<T>([](T old, T b, T c) { return old == b ? c : old; });
  }
}

Handler floating_update(Decoder& d, Type type) {
  d.require({"add"});
  d.accept("noftz");
  if (type == kF32) return updater<float>([](float old, float b, float) { return old + b; });
  if (type == kF64) return updater<double>([](double old, double b, double) { return old + b; });
  Handler handler = nullptr;
  with_half(type, [&]<class H>() {
    const auto add = [](uint32_t old, uint32_t b, uint32_t) {
      return H::narrow(H::widen(old) + H::widen(b)) | H::narrow(H::widen(old >> 16) + H::widen(b >> 16)) << 16;
    };
    handler = type.bytes == 2 ? updater<uint16_t>(add) : updater<uint32_t>(add);
  });
  return handler;
}

template <bool kReturns>
void atomic(Decoder& d) {
  const Type type = d.type();
  const bool swaps = d.has("cas");
  choose_ordering(d);
  d.accept("L2::cache_hint");
  Handler handler = nullptr;
  if (type.is_floating()) {
    handler = floating_update(d, type);
  } else if (type.bytes == 2) {
    handler = integer_update<uint16_t>(d);
  } else if (type.is_signed()) {
    handler = type.bytes == 4 ? integer_update<int32_t>(d) : integer_update<int64_t>(d);
  } else {
    handler = type.bytes == 4 ? integer_update<uint32_t>(d) : integer_update<uint64_t>(d);
  }
  const size_t at = kReturns ? 1 : 0;
  const Decoder::Slots slots = {kReturns ? d.slot(0) : d.temporary(), d.slot(at + 1), d.slot(at + (swaps ? 2 : 1))};
  d.emit_access(handler, at, choose_space(d), slots).mode = stamp::kStrong | (swaps ? stamp::kSwap : 0);
}

/// Slots: the destination, the source, and how many bytes to take from it. The mode is the source's offset.
template <int kSize>
void start_copy(Warp& warp, const Instruction& in, Mask mask) {
  Access<kSize> source(warp, Space::kGlobal, 0), destination(warp, Space::kShared, 0);
  for_lanes(mask, [&](int lane) {
    const uint64_t from = source.address(in.slot[1], static_cast<int32_t>(in.mode), lane);
    const uint64_t to = destination.address(in.slot[0], in.offset, lane);
    const uint32_t taken = warp[in.slot[2]][lane];
    uint8_t value[kSize] = {};
    if (taken == kSize) {
      std::memcpy(value, source.read(lane, from), kSize);
    } else if (taken > kSize) {
      warp.fault(lane, text("bad cp.async: a source size of ", taken, " in a copy of ", kSize, " bytes"));
    } else if (taken > 0) {
      Access<1> bytes(warp, Space::kGlobal, 0);
      for (uint32_t i = 0; i < taken; ++i) value[i] = *bytes.read(lane, from + i, i == 0 ? kSize : 1);
    }
    destination.start_write(lane, to, value);
    warp.copies.push_back({static_cast<uint32_t>(to), warp.committed_groups[lane], kSize, static_cast<uint8_t>(lane)});
  });
}

void commit_copies(Warp& warp, const Instruction&, Mask mask) {
  for_lanes(mask, [&](int lane) { ++warp.committed_groups[lane]; });
}

/// Finishes all but the newest `mode` groups, and nothing sooner.
void wait_for_copies(Warp& warp, const Instruction& in, Mask mask) {
  Access<4> access(warp, Space::kShared, 0);
  std::erase_if(warp.copies, [&](const Warp::AsyncCopy& copy) {
    if (!(mask & kLaneBit[copy.lane]) || copy.group + in.mode >= warp.committed_groups[copy.lane]) return false;
    for (int i = 0; i < copy.size; i += 4) access.finish_write(copy.lane, kSharedWindow + copy.offset + i);
    return true;
  });
}

void copy_async(Decoder& d) {
  d.require({"async"});
  if (d.accept("bulk")) return decode_bulk_copy(d);
  if (d.accept("commit_group")) return void(d.emit(commit_copies));
  if (d.accept("wait_group")) return void(d.emit(wait_for_copies).mode = d.immediate(0));
  if (d.accept("wait_all")) {
    d.emit(commit_copies);
    return void(d.emit(wait_for_copies));
  }
  d.require({"shared", "shared::cta"});
  d.require({"global"});
  const size_t operands = d.operand_count() - d.has("L2::cache_hint");
  ignore_cache_hints(d);
  const uint64_t size = d.immediate(2);
  Slot taken = d.slot(operands > 3 ? 3 : 2);
  if (operands > 3 && d.assembler.is_predicate(d.operand(3).text)) {
    taken = d.compute([](bool ignore_source, uint32_t n) { return ignore_source ? 0 : n; }, {taken, d.slot(2)});
  }
  const Operand& source = d.operand(1);
  if (source.kind != Operand::kAddress || (size != 4 && size != 8 && size != 16)) d.unsupported();
  const Handler handler = size == 4 ? start_copy<4> : size == 8 ? start_copy<8> : start_copy<16>;
  d.emit_access(handler, 0, Space::kShared, {d.slot(source.items[0]), taken}).mode = source.offset;
}

// Only shared memory has addresses of its own; all others are generic from the start.
void convert_address(Decoder& d) {
  if (d.type().bytes != 8) d.unsupported();
  const bool from_generic = d.accept("to");
  if (choose_space(d) != Space::kShared) return d.move(d.slot(0), d.slot(1), 8);
  if (from_generic) return d.map([](uint64_t generic) { return generic - kSharedWindow; });
  d.map([](uint32_t offset) { return kSharedWindow + offset; });
}

void is_in_space(Decoder& d) {
  const auto f = [](uint64_t address, Space space) {
    const uint64_t window = address >> 56 << 56;
    return space == (window == kSharedWindow  ? Space::kShared
                     : window == kLocalWindow ? Space::kLocal
                                              : Space::kGlobal);
  };
  d.map(f, {d.slot(0), d.slot(1), d.constant(static_cast<uint64_t>(choose_space(d)))});
}

void fence_proxy(Warp& warp, const Instruction&, Mask) { warp.proxy_fence_time = warp.block.timeline.tick(); }

void fence(Decoder& d) {
  if (d.accept("proxy")) {
    d.require({"async"});
    d.accept("shared::cta");
    return void(d.emit(fence_proxy));
  }
  if (d.accept("mbarrier_init")) return d.ignore({"release", "cluster"});  // a barrier must follow, and that is checked
  d.ignore({"sc", "acq_rel", "acquire", "release"});
  d.require({"cta", "gl", "gpu", "sys"});
  d.emit(release);
}

void prefetch(Decoder& d) {
  choose_space(d);
  d.require({"L1", "L2", "L2::evict_last", "L2::evict_normal", "tensormap"});
}

/// Caches are not modelled, so any number will do.
void create_policy(Decoder& d) {
  d.require({"fractional"});
  ignore_cache_hints(d);
  d.type();
  d.move(d.slot(0), d.constant(uint64_t{0}), 8);
}

}  // namespace

Opcodes memory_opcodes() {
  return {{"ld", load_or_store<true>},
          {"ldu", load_or_store<true>},
          {"st", load_or_store<false>},
          {"atom", atomic<true>},
          {"red", atomic<false>},
          {"cp", copy_async},
          {"createpolicy", create_policy},
          {"cvta", convert_address},
          {"isspacep", is_in_space},
          {"membar", fence},
          {"fence", fence},
          {"prefetch", prefetch}};
}

}  // namespace kinema::sim
