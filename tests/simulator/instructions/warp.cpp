// Instructions in which the lanes of a warp exchange values. Slot 0 is always the member mask.
#include "tests/simulator/fault.h"
#include "tests/simulator/instructions/types.h"

namespace kinema::sim {
namespace {

bool gather(Warp& warp, const Instruction& in, Mask mask) { return warp.converge(warp.members(in.slot[0], mask)); }

enum ShuffleMode { kFromBelow, kFromAbove, kButterfly, kIndexed };

/// Slots: members, result, whether the source was in range, value, lane or distance, segment mask and bound.
template <ShuffleMode kMode>
void shuffle(Warp& warp, const Instruction& in, Mask mask) {
  if (!gather(warp, in, mask)) return;
  const Lanes &members = warp[in.slot[0]], &values = warp[in.slot[3]], &b = warp[in.slot[4]], &c = warp[in.slot[5]];
  Lanes sources, in_range, result;
  Mask absent = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    const int distance = static_cast<int>(b[lane] & 31), segment = static_cast<int>(c[lane] >> 8 & 31);
    const int bound = (lane & segment) | (static_cast<int>(c[lane] & 31) & ~segment);
    const int source = kMode == kFromBelow   ? lane - distance
                       : kMode == kFromAbove ? lane + distance
                       : kMode == kButterfly ? lane ^ distance
                                             : (lane & segment) | (distance & ~segment);
    in_range[lane] = kMode == kFromBelow ? source >= bound : source <= bound;
    sources[lane] = in_range[lane] ? source : lane;
    absent |= (mask & members[lane]) >> sources[lane] & 1 ? 0 : kLaneBit[lane];
  }
  if (absent & mask) {
    const int lane = std::countr_zero(absent & mask);
    warp.fault(lane,
               text("shuffle from an absent lane: lane ", sources[lane], " has exited or is not in the member mask"));
  }
  for (int lane = 0; lane < kLanes; ++lane) result[lane] = values[sources[lane]];
  warp.write(in.slot[1], result, mask);
  warp.write(in.slot[2], in_range, mask);
}

/// The slots of a collective: its last operand, its one or two results, and the operands between.
Decoder::Slots collective_slots(Decoder& d) {
  d.require({"sync"});
  const Decoder::Slots results = d.slots(0);
  Decoder::Slots slots = {d.slot(d.operand_count() - 1), results[0], results.size() > 1 ? results[1] : d.temporary()};
  for (size_t i = 1; i + 1 < d.operand_count(); ++i) slots.push_back(d.slot(i));
  return slots;
}

void decode_shuffle(Decoder& d) {
  d.type();
  const Handler handlers[] = {vectorised<shuffle<kFromBelow>>(), vectorised<shuffle<kFromAbove>>(),
                              vectorised<shuffle<kButterfly>>(), vectorised<shuffle<kIndexed>>()};
  d.emit_collective(handlers[d.require({"up", "down", "bfly", "idx"})], collective_slots(d));
}

/// Gives each lane `f(lane, members)`, where `members` are those of its mask that are here.
template <class F>
void for_members(Warp& warp, const Instruction& in, Mask mask, F f) {
  if (!gather(warp, in, mask)) return;
  Lanes result{};
  for_lanes(mask, [&](int lane) { result[lane] = f(lane, warp[in.slot[0]][lane] & mask); });
  warp.write(in.slot[1], result, mask);
}

enum VoteMode { kBallot, kAll, kUniform };

void vote(Warp& warp, const Instruction& in, Mask mask) {
  const Mask truth = warp.truth(in.slot[3]);
  for_members(warp, in, mask, [&](int, Mask members) -> uint32_t {
    const Mask ayes = truth & members;
    return in.mode == kBallot ? ayes : ayes == members || (in.mode == kUniform && ayes == 0);
  });
}

void decode_vote(Decoder& d) {
  d.type();
  d.emit_collective(vote, collective_slots(d)).mode = d.accept("any") ? kBallot : d.require({"ballot", "all", "uni"});
}

template <class T, bool kAllOrNothing>
void match(Warp& warp, const Instruction& in, Mask mask) {
  for_members(warp, in, mask, [&](int lane, Mask members) {
    const Lanes* values = &warp[in.slot[3]];
    Mask same = 0;
    for_lanes(members, [&](int other) {
      same |= get_lane<T>(values, other) == get_lane<T>(values, lane) ? kLaneBit[other] : 0;
    });
    warp[in.slot[2]][lane] = same == members;
    return kAllOrNothing && same != members ? 0 : same;
  });
}

void decode_match(Decoder& d) {
  const bool all = d.require({"any", "all"});
  with_bits(d.type(),
            [&]<class T>() { d.emit_collective(all ? match<T, true> : match<T, false>, collective_slots(d)); });
}

template <class T>
void reduce(Warp& warp, const Instruction& in, Mask mask) {
  Mask known = 0;
  T total = 0;
  for_members(warp, in, mask, [&](int, Mask members) {
    if (std::exchange(known, members) == members) return total;
    total = get_lane<T>(&warp[in.slot[3]], std::countr_zero(members));
    for_lanes(members & (members - 1), [&](int lane) {
      const T x = get_lane<T>(&warp[in.slot[3]], lane);
      const T results[] = {total + x, std::min(total, x), std::max(total, x), total & x, total | x, total ^ x};
      total = results[in.mode];
    });
    return total;
  });
}

void decode_reduce(Decoder& d) {
  const Type type = d.type();
  if (type.is_floating()) d.unsupported();
  d.emit_collective(type.is_signed() ? reduce<int32_t> : reduce<uint32_t>, collective_slots(d)).mode =
      d.require({"add", "min", "max", "and", "or", "xor"});
}

/// The leader is the lowest lane.
void elect(Warp& warp, const Instruction& in, Mask mask) {
  for_members(warp, in, mask, [&](int lane, Mask members) {
    warp[in.slot[2]][lane] = lane == std::countr_zero(members);
    return std::countr_zero(members);
  });
}

void active_mask(Warp& warp, const Instruction& in, Mask mask) {
  for_lanes(mask, [&](int lane) { warp[in.slot[0]][lane] = mask; });
}

}  // namespace

Opcodes warp_opcodes() {
  return {{"shfl", decode_shuffle},
          {"vote", decode_vote},
          {"match", decode_match},
          {"redux", decode_reduce},
          {"elect", [](Decoder& d) { d.emit_collective(elect, collective_slots(d)); }},
          {"activemask", [](Decoder& d) { d.type(), d.emit(active_mask, {d.slot(0)}); }}};
}

}  // namespace kinema::sim
