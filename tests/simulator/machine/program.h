// A decoded kernel: a flat list of handlers, each of which acts on all 32 lanes of a warp.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kinema::sim {

inline constexpr int kLanes = 32;

/// One bit for each lane of a warp.
using Mask = uint32_t;
inline constexpr Mask kAllLanes = ~0u;

/// 32 bits for each lane. A narrower value leaves the high bits undefined, and a predicate is true when not zero.
struct alignas(64) Lanes : std::array<uint32_t, kLanes> {};

/// An index into a warp's register file. Immediates have slots too, so handlers see one kind of operand.
/// A 64-bit value takes two slots, the low half first.
using Slot = uint32_t;

/// The slots with which every register file starts.
enum SpecialSlot : Slot {
  kNoSlot,
  kThreadIndex,  // x, y and z, like the next three
  kBlockSize = kThreadIndex + 3,
  kBlockIndex = kBlockSize + 3,
  kGridSize = kBlockIndex + 3,
  kLaneIndex = kGridSize + 3,
  kWarpIndex,
  kLanesEqual,
  kLanesBelow,
  kLanesUpTo,
  kLanesAbove,
  kLanesFrom,
  kDynamicSharedSize,
  kDynamicSharedAddress,
  kCarry = kDynamicSharedAddress + 2,
  kFirstFreeSlot
};

enum class Space : uint8_t { kGeneric, kGlobal, kShared, kLocal };

// Generic addresses. Shared memory also has 32-bit addresses, which are offsets into its window.
inline constexpr uint64_t kSharedWindow = 0x21ull << 56, kLocalWindow = 0x22ull << 56, kParameterWindow = 0x23ull << 56;

class Warp;
struct Instruction;
using Handler = void (*)(Warp&, const Instruction&, Mask);

struct Instruction {
  Handler run = nullptr;
  std::array<Slot, 14> slot{};  // destinations, then sources
  int64_t offset = 0;           // added to an address, or the target of a branch
  uint32_t mode = 0;            // the handler's own
  Space space = Space::kGeneric;
  bool is_move = false;
  Slot guard = kNoSlot;
  Mask guard_flip = 0;  // all ones for @!p
  uint32_t origin = 0;  // index into Program::origins
};

struct Extent {
  uint32_t offset, size;
};

struct Program {
  struct SourceLine {
    std::string_view file;
    int64_t line;
    int inlined_at;  // index into lines, or -1
  };
  struct Origin {
    std::string_view statement;
    int line;  // index into lines, or -1
  };

  std::string name;
  std::vector<Instruction> code;
  std::vector<std::pair<Slot, uint64_t>> constants;
  Slot slots = kFirstFreeSlot;
  std::vector<Slot> slot_lists;  // operands too long for their instruction

  std::vector<Extent> parameters;
  uint32_t parameter_bytes = 0;
  uint32_t local_bytes = 0;
  int max_threads = 0;
  int registers = 0;  // of a thread, in the machine code

  // Shared variables lie apart, so that running from one into the next is caught.
  std::vector<Extent> shared_variables;
  uint32_t static_shared_bytes = 0;  // as the hardware would pack them
  uint32_t dynamic_shared_offset = 0;

  std::vector<SourceLine> lines;
  std::vector<Origin> origins;

  /// The source line, the lines that it was inlined into, and the PTX; each on an indented line.
  std::string describe(const Origin& origin) const;
};

/// Calls `f(lane)` for each lane of the mask.
template <class F>
void for_lanes(Mask mask, F f) {
  for (; mask; mask &= mask - 1) f(std::countr_zero(mask));
}

constexpr uint64_t round_up(uint64_t n, uint64_t multiple) { return (n + multiple - 1) / multiple * multiple; }

}  // namespace kinema::sim
