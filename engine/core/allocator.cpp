#include "engine/core/allocator.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

namespace kinema {
namespace {

constexpr int64_t kGranule = 256;
constexpr int64_t kLargeBlock = int64_t{256} << 10, kLeastSegment = int64_t{2} << 20, kSmallGap = int64_t{256} << 20;

/// The host's pages cost nothing until they are touched, so its segments grow with the total, up to this size.
constexpr int64_t kRoomySegment = int64_t{1} << 30;

/// Follows each large block on the host. Arrays a power of two apart would fight over the same sets of the caches.
constexpr int64_t kStagger = 37 * kGranule;

bool caching_wanted() {
  const char* setting = std::getenv("KINEMA_ALLOCATOR");
  const std::string_view mode = setting != nullptr ? setting : "caching";
  require(mode == "caching" || mode == "direct", "KINEMA_ALLOCATOR must be caching or direct, got '", mode, "'");
  return mode == "caching";
}

/// Gives the whole huge pages within a range of host memory back to the system. The range stays usable.
void discard_pages(char* data, int64_t bytes) {
  constexpr int64_t kHugePage = int64_t{2} << 20;
  const int64_t lead = -reinterpret_cast<intptr_t>(data) & (kHugePage - 1);
  if (bytes >= lead + kHugePage) madvise(data + lead, (bytes - lead) / kHugePage * kHugePage, MADV_DONTNEED);
}

}  // namespace

CachingAllocator::CachingAllocator(Device device, kernels::Runtime* runtime)
    : device_(device), runtime_(runtime), caching_(runtime != nullptr && caching_wanted()) {}

CachingAllocator::Block CachingAllocator::allocate(int64_t bytes, kernels::StreamHandle stream) {
  const std::lock_guard lock(mutex_);
  Block block{nullptr, bytes, stream};
  if (caching_) {
    const Pool pool{stream, bytes >= kLargeBlock};
    if (bytes > INT64_MAX / 4) refuse(bytes);
    block.bytes = round_up(bytes, kGranule) + (pool.second && device_ == Device::cpu() ? kStagger : 0);
    // On a GPU a block keeps out of a far larger gap if it can, since the whole segment would stay as long as it does.
    const int64_t largest_gap = device_ == Device::cpu() ? INT64_MAX : std::max(2 * block.bytes, kSmallGap);
    block.data = take_cached(block.bytes, pool, largest_gap);
    if (block.data == nullptr)
      block.data = take_cached(block.bytes, pool, add_segment(block.bytes, pool) ? largest_gap : INT64_MAX);
    if (block.data == nullptr) refuse(bytes);
  } else if (runtime_ != nullptr && (block.data = take_from_system(bytes)) == nullptr) {
    refuse(bytes);
  }
  stats_.live_bytes += block.bytes;
  stats_.peak_bytes = std::max(stats_.peak_bytes, stats_.live_bytes);
  return block;
}

void* CachingAllocator::take_cached(int64_t bytes, const Pool& pool, int64_t largest_gap) {
  const auto gap = std::find_if(gaps_.lower_bound({pool, 0, nullptr}), gaps_.end(), [&](const auto& entry) {
    return (entry.second >= bytes && entry.second <= largest_gap) || std::get<Pool>(entry.first) != pool;
  });
  if (gap == gaps_.end() || std::get<Pool>(gap->first) != pool) return nullptr;
  auto& [data, piece] = *pieces_.find(std::get<char*>(gap->first));
  gaps_.erase(gap);
  if (piece.bytes > bytes)
    list_gap(pieces_.emplace(data + bytes, Piece{piece.bytes - bytes, pool, piece.segment, true, false}).first);
  piece.bytes = bytes;
  piece.is_free = false;
  return data;
}

bool CachingAllocator::add_segment(int64_t bytes, const Pool& pool) {
  int64_t size = std::max(bytes, kLeastSegment);
  // Returning memory makes a GPU wait, so there it is the last resort.
  if (device_ == Device::cpu() && pool.second) {
    return_free_segments();
    size = std::max(size, std::min(4 * (stats_.reserved_bytes + bytes), kRoomySegment) / bytes * bytes);
  }
  void* data = take_from_system(size);
  const bool is_recording = set_aside_.contains(pool.first);  // nothing may be returned then
  if (data == nullptr && !is_recording) {
    ++shortages_;
    return_free_segments();
    data = take_from_system(size = bytes);
  }
  if (data == nullptr && !is_recording && !set_aside_.empty()) {
    set_aside_.clear();
    return_free_segments();
    data = take_from_system(bytes);
  }
  if (data == nullptr) return false;
  list_gap(pieces_.emplace(static_cast<char*>(data), Piece{size, pool, stats_.system_allocations, true, true}).first);
  return true;
}

void* CachingAllocator::take_from_system(int64_t bytes) {
  runtime_->select(device_.index);
  void* data = runtime_->allocate(bytes);
  if (data != nullptr) stats_.reserved_bytes += bytes, ++stats_.system_allocations;
  return data;
}

void CachingAllocator::refuse(int64_t bytes) const {
  fail<OutOfMemory>("out of memory on ", device_, ": ", format_bytes(static_cast<double>(bytes)),
                    " more is needed with ", format_bytes(static_cast<double>(stats_.live_bytes)), " in use, of ",
                    format_bytes(static_cast<double>(runtime_->info(device_.index).total_bytes)),
                    ". Use a smaller batch, a 16-bit precision or activation recomputation");
}

void CachingAllocator::release(const Block& block) noexcept {
  const std::lock_guard lock(mutex_);
  stats_.live_bytes -= block.bytes;
  if (runtime_ == nullptr) return;
  if (!caching_) return return_to_system(block.data, block.bytes);

  auto gap = pieces_.find(static_cast<char*>(block.data));
  gap->second.is_free = true;
  const auto absorb_next = [&] {
    gap->second.bytes += std::next(gap)->second.bytes;
    pieces_.erase(std::next(gap));
  };
  if (!ends_segment(gap) && std::next(gap)->second.is_free) {
    unlist_gap(std::next(gap));
    absorb_next();
  }
  if (!gap->second.starts_segment && std::prev(gap)->second.is_free) {
    unlist_gap(--gap);
    absorb_next();
  }
  list_gap(gap);
}

void CachingAllocator::return_to_system(void* data, int64_t bytes) noexcept {
  runtime_->release(data, bytes);
  stats_.reserved_bytes -= bytes;
}

void CachingAllocator::return_free_segments() {
  for (auto next = pieces_.begin(); next != pieces_.end();) {
    const auto piece = next++;
    if (!piece->second.is_free || !piece->second.starts_segment || !ends_segment(piece)) continue;
    if (set_aside_.contains(piece->second.pool.first)) continue;
    unlist_gap(piece);
    return_to_system(piece->first, piece->second.bytes);
    pieces_.erase(piece);
  }
}

void CachingAllocator::set_aside(kernels::StreamHandle stream) {
  const std::lock_guard lock(mutex_);
  set_aside_.insert(stream);
}

bool CachingAllocator::is_set_aside(kernels::StreamHandle stream) const {
  const std::lock_guard lock(mutex_);
  return set_aside_.contains(stream);
}

void CachingAllocator::take_back(kernels::StreamHandle stream) noexcept {
  const std::lock_guard lock(mutex_);
  set_aside_.erase(stream);
}

int64_t CachingAllocator::shortages() const {
  const std::lock_guard lock(mutex_);
  return shortages_;
}

void CachingAllocator::release_cache() {
  const std::lock_guard lock(mutex_);
  return_free_segments();
  if (device_ != Device::cpu()) return;
  for (const auto& [place, bytes] : gaps_) discard_pages(std::get<char*>(place), bytes);
}

MemoryStats CachingAllocator::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

void CachingAllocator::reset_peak() {
  const std::lock_guard lock(mutex_);
  stats_.peak_bytes = stats_.live_bytes;
}

}  // namespace kinema
