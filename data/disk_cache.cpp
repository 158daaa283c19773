#include "data/disk_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "engine/io/checksum.h"
#include "engine/io/file.h"
#include "engine/io/temporary.h"
#include "kernels/common/cache_folder.h"

namespace kinema::data {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr std::string_view kExtension = ".kinema-cache";
constexpr int64_t kChecksumBytes = sizeof(uint64_t), kDiskBlock = 4096;

/// In seconds, as an entry's time of modification, which is that of its last use to within a minute.
time_t first_use() {
  static const time_t kTime = std::time(nullptr);
  return kTime;
}

uint64_t checksum_of(std::span<const std::byte> record, uint64_t seed) {
  return io::hash({reinterpret_cast<const char*>(record.data()), record.size()}, seed);
}

/// It never waits for good, since the holder may have been suspended. Without locks, the file is open all the same.
io::Descriptor locked(
    const fs::path& path, std::chrono::seconds patience, const std::function<void()>& on_wait = [] {}) {
  std::error_code ignored;
  // What is kept is the user's data, so it is as private as a home folder.
  if (fs::create_directories(path.parent_path(), ignored))
    fs::permissions(path.parent_path(), fs::perms::owner_all, ignored);
  io::Descriptor file(path, O_RDWR | O_CREAT);
  const auto start = std::chrono::steady_clock::now();
  for (bool has_said = false; ::flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > patience) return {};
    if (waited > 1s && !std::exchange(has_said, true)) on_wait();
    std::this_thread::sleep_for(1ms);
  }
  return file;
}

}  // namespace

fs::path default_cache_folder() {
  const char* given = std::getenv("KINEMA_CACHE_DIR");
  return given != nullptr && *given != '\0' ? given : kernels::cache_folder();
}

bool DiskCache::Entry::read(int64_t record, std::span<std::byte> out) const {
  uint64_t stored = 0;
  const iovec parts[] = {{out.data(), out.size()}, {&stored, kChecksumBytes}};
  const int64_t size = std::ssize(out) + kChecksumBytes;
  return ::preadv(file_, parts, 2, record * size) == size && stored == checksum_of(out, seed_ + record);
}

DiskCache::DiskCache(const Options& options)
    : folder_(options.folder.empty() || options.limit_bytes == 0 ? "" : options.folder / "entries"),
      limit_(options.limit_bytes) {
  require(limit_ >= 0, "the cache on disk cannot have ", limit_, " bytes");
  first_use();
}

fs::path DiskCache::file_of(const std::string& key) const {
  return folder_.empty() ? "" : folder_ / concat(io::digest(key), kExtension);
}

DiskCache::Entry DiskCache::open(const std::string& key) const {
  io::Descriptor file(file_of(key), O_RDONLY);
  if (struct stat status{};
      ::fstat(file, &status) == 0 && status.st_mtime < std::max(first_use(), std::time(nullptr) - 60))
    ::futimens(file, nullptr);
  return {std::move(file), io::hash(key)};
}

std::optional<std::string> DiskCache::load(const std::string& key) const {
  const Entry entry = open(key);
  struct stat status {};
  if (::fstat(entry.file_, &status) != 0 || status.st_size < kChecksumBytes || status.st_size > limit_) return {};
  std::string bytes(status.st_size - kChecksumBytes, '\0');
  if (!entry.read(0, std::as_writable_bytes(std::span(bytes)))) return {};
  return bytes;
}

bool DiskCache::store(const std::string& key, std::span<const std::byte> bytes, int64_t records) {
  if (!accepts_more()) return false;
  std::string contents;
  contents.reserve(bytes.size() + records * kChecksumBytes);
  for (int64_t i = 0, size = std::ssize(bytes) / records; i < records; ++i) {
    const auto record = bytes.subspan(i * size, size);
    contents.append(reinterpret_cast<const char*>(record.data()), size);
    io::put<uint64_t>(contents, checksum_of(record, io::hash(key) + i));
  }
  if (make_room(std::ssize(contents)) && write(key, contents)) return true;
  closed_until_ = Clock::now() + 5min;
  return false;
}

// The ledger holds the size of all entries, so that the folder is listed only when it seems full. It is raised first,
// so a kill can only leave it too high.
bool DiskCache::make_room(int64_t bytes) const {
  const io::Descriptor ledger = locked(folder_ / "ledger", 30s);
  if (!ledger.is_open()) return false;
  int64_t used = 0;
  if (::pread(ledger, &used, sizeof used, 0) != sizeof used || used < 0) used = evict(INT64_MAX);

  std::error_code failure;
  const fs::space_info disk = fs::space(folder_, failure);
  const auto spare = static_cast<int64_t>(disk.available - std::min(disk.capacity / 10, uintmax_t{10} << 30));
  const int64_t size = round_up(bytes, kDiskBlock);
  const auto room = [&, start = used] { return std::min(limit_ - used, spare + start - used); };
  if (room() < size) used = evict(used + room() - size - limit_ / 16);  // with a margin, so as not to be back at once
  const bool fits = room() >= size;
  if (fits) used += size;
  return ::pwrite(ledger, &used, sizeof used, 0) == sizeof used && fits;
}

// Nothing is synced, since the checksums tell what a power cut has torn.
bool DiskCache::write(const std::string& key, std::string_view contents) const {
  const fs::path drafts = folder_ / "drafts";
  std::error_code shows_in_writing;
  fs::create_directory(drafts, shows_in_writing);
  io::remove_abandoned_temporaries(drafts);
  const io::Temporary draft(drafts);
  return ::write(io::Descriptor(draft.path(), O_WRONLY | O_CREAT), contents.data(), contents.size()) ==
             std::ssize(contents) &&
         ::rename(draft.path().c_str(), file_of(key).c_str()) == 0;
}

int64_t DiskCache::evict(int64_t most_bytes) const {
  std::vector<std::tuple<time_t, int64_t, fs::path>> unused;
  const time_t in_use_since = std::min(first_use(), std::time(nullptr) - 600);
  int64_t total = 0;
  std::error_code ignored;
  for (const fs::path& file : fs::directory_iterator(folder_, ignored)) {
    struct stat status {};
    if (file.extension() != kExtension || ::lstat(file.c_str(), &status) != 0) continue;
    total += round_up(status.st_size, kDiskBlock);
    if (status.st_mtime < in_use_since) unused.emplace_back(status.st_mtime, status.st_size, file);
  }
  std::ranges::sort(unused);
  for (const auto& [time, size, file] : unused) {
    if (total > most_bytes && fs::remove(file, ignored)) total -= round_up(size, kDiskBlock);
  }
  return total;
}

io::Descriptor DiskCache::reserve(const std::string& key, const std::function<void()>& on_wait) const {
  // A few locks serve all keys, since a lock's file can never safely be removed.
  return folder_.empty() ? io::Descriptor() : locked(folder_ / concat("lock-", io::hash(key) % 256), 30min, on_wait);
}

}  // namespace kinema::data
