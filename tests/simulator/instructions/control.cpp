// Branches, calls and barriers, and the two functions that the driver supplies: printf and a failed assert.
#include <cstdio>

#include "tests/simulator/fault.h"
#include "tests/simulator/machine/access.h"
#include "tests/simulator/ptx/assembler.h"
#include "tests/simulator/ptx/decoder.h"

namespace kinema::sim {
namespace {

template <class T>
T read_value(Warp& warp, int lane, uint64_t address) {
  T value;
  std::memcpy(&value, Access<sizeof(T)>(warp, Space::kGeneric, 0).read(lane, address), sizeof value);
  return value;
}

std::string read_string(Warp& warp, int lane, uint64_t address) {
  std::string out;
  while (const char c = read_value<char>(warp, lane, address++)) out += c;
  return out;
}

/// The slots hold the addresses of the arguments.
uint64_t pointer_argument(Warp& warp, const Instruction& in, int i, int lane) {
  return read_value<uint64_t>(warp, lane, warp.wide(in.slot[i], lane));
}

void fail_assertion(Warp& warp, const Instruction& in, Mask mask) {
  const int lane = std::countr_zero(mask);
  warp.fault(lane, "assertion failed: " + read_string(warp, lane, pointer_argument(warp, in, 0, lane)));
}

void print_lane(Warp& warp, int lane, const std::string& format, uint64_t arguments) {
  const auto next = [&]<class T>(T) {
    arguments = round_up(arguments, sizeof(T)) + sizeof(T);
    return read_value<T>(warp, lane, arguments - sizeof(T));
  };
  for (size_t at = 0; at < format.size(); ++at) {
    const size_t end = format[at] == '%' ? format.find_first_of("%cdiouxXpeEfFgGaAs", at + 1) : format.npos;
    if (end == format.npos || format[end] == '%') {
      std::putchar(format[at]);
      at = end == format.npos ? at : end;
      continue;
    }
    const std::string field = format.substr(at, end + 1 - at);
    at = end;
    if (field.back() == 's') {
      std::printf(field.c_str(), read_string(warp, lane, next(uint64_t{})).c_str());
    } else if (std::strchr("eEfFgGaA", field.back())) {
      std::printf(field.c_str(), next(double{}));
    } else if (field.find_first_of("lzp") != field.npos) {
      std::printf(field.c_str(), next(uint64_t{}));
    } else {
      std::printf(field.c_str(), next(uint32_t{}));
    }
  }
}

void print(Warp& warp, const Instruction& in, Mask mask) {
  for_lanes(mask, [&](int lane) {
    print_lane(warp, lane, read_string(warp, lane, pointer_argument(warp, in, 0, lane)),
               pointer_argument(warp, in, 1, lane));
  });
}

// call (results), name, (arguments), where either list may be absent.
void call(Decoder& d) {
  d.accept("uni");
  const size_t at = d.operand(0).kind == Operand::kList ? 1 : 0;
  const std::string_view name = d.operand(at).text;
  if (name == "vprintf") return void(d.emit(print, d.slots(at + 1)));
  if (name == "__assertfail") return void(d.emit(fail_assertion, d.slots(at + 1)));
  const std::vector<Operand> none;
  d.assembler.emit_call(name, at ? d.operand(0).items : none,
                        at + 1 < d.operand_count() ? d.operand(at + 1).items : none);
}

void trap(Warp& warp, const Instruction&, Mask mask) { warp.fault(std::countr_zero(mask), "trap: the kernel aborted"); }

void branch_indexed(Decoder& d) {
  d.require({"idx"});
  d.accept("uni");
  uint64_t index = 0;
  for (std::string_view label : d.assembler.branch_targets(d.operand(1).text)) {
    const Slot chosen = d.compute([](uint32_t a, uint32_t b) { return a == b; }, {d.slot(0), d.constant(index++)});
    d.assembler.emit_branch(label).guard = chosen;
  }
  d.emit(trap);
}

enum BarrierMode : uint32_t { kWaits = 1, kAligned = 2 };

/// Slots: the barrier's number, its thread count, and a predicate to count.
void arrive(Warp& warp, const Instruction& in, Mask mask) {
  if (!warp.converge(kAllLanes)) return;
  const int lane = std::countr_zero(mask);
  warp.block.arrive(warp, {.barrier = warp[in.slot[0]][lane],
                           .threads = warp[in.slot[1]][lane],
                           .waits = (in.mode & kWaits) != 0,
                           .aligned = (in.mode & kAligned) != 0,
                           .votes = in.slot[2] == kNoSlot ? 0 : warp.truth(in.slot[2]) & mask});
}

void await_grids(Warp& warp, const Instruction&, Mask) { warp.has_waited = warp.block.has_waited = true; }

void release_grids(Warp& warp, const Instruction&, Mask) {
  if (!warp.has_waited) warp.block.timeline.release_before_waiting();
}

enum Reduction { kCount, kAll, kAny };

void read_tally(Warp& warp, const Instruction& in, Mask mask) {
  const Block::Tally tally = warp.block.tally(warp);
  Lanes result;
  result.fill(in.mode == kAll ? tally.votes == tally.threads : tally.votes);
  warp.write(in.slot[0], result, mask);
}

void synchronise_warp(Warp& warp, const Instruction& in, Mask mask) {
  warp.synchronise(warp.members(in.slot[0], mask));
}

template <bool kAlwaysAligned>
void barrier(Decoder& d) {
  if (d.accept("warp")) {
    d.require({"sync"});
    return void(d.emit_collective(synchronise_warp, {d.slot(0)}));
  }
  d.accept("cta");
  const uint32_t aligned = d.accept("aligned") || kAlwaysAligned ? uint32_t{kAligned} : 0;
  if (!d.accept("red")) {
    const uint32_t waits = d.require({"arrive", "sync"}) ? uint32_t{kWaits} : 0;
    d.emit_collective(arrive, {d.slot(0), d.operand_count() > 1 ? d.slot(1) : d.constant(0)}).mode = waits | aligned;
    return;
  }
  d.type();
  const size_t last = d.operand_count() - 1;
  d.emit_collective(arrive, {d.slot(1), last > 2 ? d.slot(2) : d.constant(0), d.slot(last)}).mode = kWaits | aligned;
  d.emit(read_tally, {d.slot(0)}).mode = d.require({"popc", "and", "or"});
}

}  // namespace

Opcodes control_opcodes() {
  // clang-format off
  return {
    {"bra", [](Decoder& d) { d.accept("uni"); d.assembler.emit_branch(d.operand(0).text); }},
    {"brx", branch_indexed},
    {"call", call},
    {"ret", [](Decoder& d) { d.accept("uni"); d.assembler.emit_return(); }},
    {"exit", [](Decoder& d) { d.emit([](Warp& warp, const Instruction&, Mask mask) { warp.exit(mask); }); }},
    {"trap", [](Decoder& d) { d.emit(trap); }},
    {"bar", barrier<true>},
    {"barrier", barrier<false>},
    // Nothing to wait for: time is not modelled.
    {"nanosleep", [](Decoder& d) { d.type(); }},
    {"griddepcontrol", [](Decoder& d) { d.emit(d.require({"wait", "launch_dependents"}) == 0 ? await_grids : release_grids); }},
  };
  // clang-format on
}

}  // namespace kinema::sim
