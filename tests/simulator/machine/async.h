// Hopper's asynchronous work on shared memory: tensor copies, warpgroup products, and the mbarriers that track them.
//
// The work is done when it is issued, but for each warp it counts as unfinished until that warp has waited for it, or
// comes after one that has. That is the latest moment that the hardware is allowed.
#pragma once

#include <array>
#include <string>
#include <unordered_map>
#include <vector>

#include "tests/simulator/machine/warp.h"

namespace kinema::sim {

inline constexpr int kGroupWarps = 4;
inline constexpr uint32_t kChunkBytes = 16;

/// Permutes the chunks within `span` bytes by the number of their 128-byte line. A span of 16 changes nothing.
constexpr uint32_t swizzled(uint32_t offset, uint32_t span) { return offset ^ (offset >> 3 & (span - kChunkBytes)); }

class AsyncWork {
 public:
  /// Names what finishes as one: a barrier's copies in one phase, or a committed group. 0 has always finished.
  using Id = uint32_t;
  enum Kind { kLoad, kStore, kProduct };

  struct Mbarrier {
    uint32_t expected, pending;  // arrivals in each phase, and those still to come
    int64_t bytes = 0;           // announced but not yet copied
    uint32_t phase = 0;
    WarpClock arrived{}, released{};  // so far, and when the last phase ended
    Id filling = 0, filled = 0;       // the copies of this phase, and of the last

    void advance_if_complete();
  };

  /// What the four warps of a `wgmma` must agree on.
  struct Product {
    const Instruction* instruction;
    uint64_t a, b;  // descriptors

    bool operator==(const Product&) const = default;
  };

  explicit AsyncWork(size_t shared_bytes) : chunks_(shared_bytes / kChunkBytes + 1) {}

  Id start(Kind kind, const Warp& warp);
  /// The group that a warp's next store or product joins. Products are shared with the rest of its warpgroup.
  Id open_group(Kind kind, Warp& warp);
  /// Whether a warp's next product is the one that the rest of its warpgroup issued at that point.
  bool joins_product(Warp& warp, const Product& product);
  /// `warp` has waited for its first `count` groups of stores or products.
  void finish_groups(Kind kind, Warp& warp, uint32_t count);
  /// `warp` has waited for this work.
  void witness(Id id, const Warp& warp);

  void record_write(uint32_t offset, Id id) { chunks_[offset / kChunkBytes] = {id}; }
  void record_read(uint32_t offset, Id id, const Warp& warp) {
    Id& reader = chunks_[offset / kChunkBytes].readers[warp.index / kGroupWarps];
    reader = std::max(reader, id);
  }
  /// The work that may still be in the way of an access by `warp`, or 0.
  Id obstacle(uint32_t offset, const Warp& warp, bool writes);
  /// Work that no warp has waited for, or 0.
  Id abandoned() const;
  /// Completes "... while ".
  std::string describe(Id id, const Program& program) const;

  std::unordered_map<uint32_t, Mbarrier> mbarriers;  // by offset

 private:
  struct Work {
    Kind kind;
    const Instruction* instruction;
    Mask witnesses = 0, cleared = 0;  // the warps that waited for it, and all those known to come after
    WarpClock waited_at{};
  };
  struct Chunk {
    Id writer = 0;
    std::array<Id, kLanes / kGroupWarps> readers{};  // the latest of each warpgroup
  };

  bool has_finished(Id id, const Warp& warp);
  std::vector<Id>& groups(Kind kind, const Warp& warp) {
    return kind == kStore ? stores_[warp.index] : products_[warp.index / kGroupWarps];
  }

  std::vector<Work> work_{{kLoad, nullptr, kAllLanes, kAllLanes}};
  std::vector<Chunk> chunks_;
  std::array<std::vector<Id>, kLanes> stores_, products_;
  std::array<std::vector<Product>, kLanes / kGroupWarps> issued_;
};

}  // namespace kinema::sim
