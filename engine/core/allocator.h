#pragma once

#include <map>
#include <mutex>
#include <set>
#include <tuple>

#include "engine/core/device.h"
#include "kernels/backend/backend.h"

namespace kinema {

/// Keeps freed memory for reuse, so that a steady training step never calls the system.
///
/// Blocks are cut from the first gap that fits, oldest segment first, and join their free neighbours when they return,
/// so what is touched stays near the most that was ever in use. Small blocks have segments of their own, since a
/// lasting one would split a large gap.
///
/// A segment belongs to the stream that asked for it, and only that stream gets its blocks. One can therefore be freed
/// while kernels that use it are still queued: whatever takes it next is queued behind them.
///
/// KINEMA_ALLOCATOR=direct turns the cache off, so that memory checkers see each tensor's own bounds.
class CachingAllocator {
 public:
  struct Block {
    void* data = nullptr;
    int64_t bytes = 0;
    kernels::StreamHandle stream = nullptr;
  };

  /// Without a runtime it only counts, which is what the meta device needs.
  CachingAllocator(Device device, kernels::Runtime* runtime);

  Block allocate(int64_t bytes, kernels::StreamHandle stream);
  void release(const Block& block) noexcept;

  /// Keeps a stream's segments for a graph that goes on using them, though their blocks are free. They are still given
  /// up if another stream would otherwise run out of memory, and `is_set_aside` then says so.
  void set_aside(kernels::StreamHandle stream);
  bool is_set_aside(kernels::StreamHandle stream) const;
  void take_back(kernels::StreamHandle stream) noexcept;

  /// How often it has had to return free segments to make room, which it cannot do while a graph is recorded.
  int64_t shortages() const;

  bool is_caching() const { return caching_; }
  void release_cache();
  MemoryStats stats() const;
  void reset_peak();

 private:
  using Pool = std::pair<kernels::StreamHandle, bool>;  ///< a stream's large blocks, or its small ones

  /// A block or a gap.
  struct Piece {
    int64_t bytes;
    Pool pool;
    int64_t segment;  ///< counted as they are taken from the system
    bool is_free, starts_segment;
  };
  using Pieces = std::map<char*, Piece>;

  void* take_cached(int64_t bytes, const Pool& pool, int64_t largest_gap);
  bool add_segment(int64_t bytes, const Pool& pool);
  void* take_from_system(int64_t bytes);
  void return_to_system(void* data, int64_t bytes) noexcept;
  void return_free_segments();
  [[noreturn]] void refuse(int64_t bytes) const;

  void list_gap(Pieces::iterator gap) {
    gaps_[{gap->second.pool, gap->second.segment, gap->first}] = gap->second.bytes;
  }
  void unlist_gap(Pieces::iterator gap) { gaps_.erase({gap->second.pool, gap->second.segment, gap->first}); }
  bool ends_segment(Pieces::iterator piece) { return ++piece == pieces_.end() || piece->second.starts_segment; }

  Device device_;
  kernels::Runtime* runtime_;
  bool caching_;
  mutable std::mutex mutex_;
  std::set<kernels::StreamHandle> set_aside_;
  int64_t shortages_ = 0;
  Pieces pieces_;
  std::map<std::tuple<Pool, int64_t, char*>, int64_t> gaps_;  ///< their sizes, by pool, segment and address
  MemoryStats stats_;
};

}  // namespace kinema
