// Decoded and resized frames, kept so that each is decoded once. They are the very floats that a read would give.
#pragma once

#include <map>
#include <mutex>

#include "data/disk_cache.h"
#include "data/parallel.h"
#include "data/resizer.h"

namespace kinema::data {

/// Keeps blocks of frames from their first use, in memory while that lasts, and on disk. Memory evicts nothing: under a
/// shuffle no block is likelier to be used next than another. A video is known by its address, so it must outlive this.
class FrameCache {
 public:
  using Sink = std::function<void(const float* frame)>;
  using Sizing = std::function<Resizer(const Video&)>;

  FrameCache(int64_t memory_bytes, const DiskCache::Options& disk);

  /// Says how much will be asked for. If memory cannot hold it all, the disk is used first.
  void expect(int64_t bytes) { prefers_disk_ = bytes > memory_left_; }
  /// Gives `sink` the frames first, first + interval, and so on. Each video must always come with the same sizes.
  void read(const Video& video, const Resizer& resizer, int64_t first, int64_t count, int64_t interval,
            const Sink& sink);

  /// Puts on disk what is not there yet, on all cores. `video` may return null. It is an error if there is no room.
  void fill(int64_t count, const std::function<std::shared_ptr<const Video>(int64_t)>& video, const Sizing& resizer_of,
            const std::function<void(const Video&, std::string_view reason)>& on_unreadable,
            const Progress& on_progress);

  /// Dataset::why_slow
  std::string why_slow() const;

 private:
  struct Block {
    std::mutex mutex;
    std::vector<float> frames;
    bool is_damaged = false;
  };

  /// Returns how many of those frames, which all lie in one block, it has given.
  int64_t read_block(const Video& video, const Resizer& resizer, int64_t first, int64_t count, int64_t interval,
                     const Sink& sink);
  void fill_video(const Video& video, const Resizer& resizer, int64_t first_block, int64_t end_block);
  bool reserve_memory(int64_t bytes);
  std::string lack_of_disk() const;

  DiskCache disk_;
  std::atomic<int64_t> memory_left_;
  std::atomic<bool> has_decoded_ = false, has_overflowed_ = false;
  bool prefers_disk_ = false;
  std::mutex mutex_;
  std::map<std::pair<const Video*, int64_t>, Block> blocks_;
};

}  // namespace kinema::data
