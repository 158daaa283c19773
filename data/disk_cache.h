// Results that cost much to make, kept on disk for every rank and run of one user.
#pragma once

#include <atomic>
#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "engine/io/descriptor.h"

namespace kinema::data {

/// $KINEMA_CACHE_DIR, or `kinema` in $XDG_CACHE_HOME or ~/.cache. Empty if none of them is set.
std::filesystem::path default_cache_folder();

/// A key is a text that says all that its entry depends on. An entry is a file of equal records, each with a checksum
/// that includes the key. Nothing here is an error: what is missing, damaged or cannot be written is made again.
/// Threads and processes may share a folder.
class DiskCache {
 public:
  struct Options {
    std::filesystem::path folder = default_cache_folder();
    int64_t limit_bytes = int64_t{64} << 30;  ///< 0: no cache
  };

  /// It is read, not mapped: a page that a network file system fails to deliver would end the process.
  class Entry {
   public:
    /// Whether that record is there, of the size of `out`, and whole.
    bool read(int64_t record, std::span<std::byte> out) const;

   private:
    friend DiskCache;
    Entry(io::Descriptor file, uint64_t seed) : file_(std::move(file)), seed_(seed) {}

    io::Descriptor file_;
    uint64_t seed_;
  };

  explicit DiskCache(const Options& options);

  const std::filesystem::path& folder() const { return folder_; }
  /// False for some minutes after something could not be stored.
  bool accepts_more() const { return !folder_.empty() && Clock::now() >= closed_until_.load(); }

  Entry open(const std::string& key) const;
  /// An entry of one record.
  std::optional<std::string> load(const std::string& key) const;
  /// To stay within the limit, and to leave a tenth of the disk or 10 GiB free, it drops the entries that have gone
  /// unused the longest. Those that were used since this process first made a cache stay, or a data set that is too
  /// large would push itself out in every epoch. So do those of the last ten minutes, which another run may be using.
  bool store(const std::string& key, std::span<const std::byte> bytes, int64_t records = 1);

  /// Keeps others from making the same entry while it lives, unless they take too long or locks do not work. `on_wait`
  /// is called if they take over a second.
  io::Descriptor reserve(const std::string& key, const std::function<void()>& on_wait) const;

 private:
  using Clock = std::chrono::steady_clock;

  std::filesystem::path file_of(const std::string& key) const;
  bool make_room(int64_t bytes) const;
  bool write(const std::string& key, std::string_view contents) const;
  /// Returns what is left.
  int64_t evict(int64_t most_bytes) const;

  std::filesystem::path folder_;
  int64_t limit_;
  std::atomic<Clock::time_point> closed_until_{};
};

}  // namespace kinema::data
