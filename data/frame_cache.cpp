#include "data/frame_cache.h"

#include <algorithm>

namespace kinema::data {
namespace {

constexpr int64_t kBlockFrames = 64;  // spreads the cost of a seek, without a long wait for a long video
constexpr int64_t kBlocksATask = 64;  // of `fill`, so that the cores share a long video

int64_t frames_in(const Video& video, int64_t block) {
  return std::min(kBlockFrames, video.frames - block * kBlockFrames);
}

/// Raise its number whenever decoding or resizing gives other bits.
std::string key_of(const Video& video, const Resizer& resizer, int64_t block) {
  return concat("frames 1, ", decoder_version(), ", ", resizer.describe(), ", block ", block, " of ", video.digest);
}

}  // namespace

FrameCache::FrameCache(int64_t memory_bytes, const DiskCache::Options& disk) : disk_(disk), memory_left_(memory_bytes) {
  require(memory_bytes >= 0, "the frame cache cannot have ", memory_bytes, " bytes");
}

bool FrameCache::reserve_memory(int64_t bytes) {
  for (int64_t left = memory_left_; left >= bytes;)
    if (memory_left_.compare_exchange_weak(left, left - bytes)) return true;
  return false;
}

void FrameCache::read(const Video& video, const Resizer& resizer, int64_t first, int64_t count, int64_t interval,
                      const Sink& sink) {
  // Damage to any frame within a clip refuses it, with a cache or without. So no read may step over a whole block, and
  // one that the cache cannot finish is made again from its start.
  if (interval > kBlockFrames) {
    for (int64_t t = 0; t < count; ++t) read(video, resizer, first + t * interval, 1, 1, sink);
    return;
  }
  int64_t done = 0;
  for (int64_t given = 1; video.compressed && done < count && given > 0; done += given) {
    const int64_t next = first + done * interval, in_block = ceil_div(kBlockFrames - next % kBlockFrames, interval);
    given = read_block(video, resizer, next, std::min(count - done, in_block), interval, sink);
  }
  if (done == count) return;
  const std::vector<float> frames = resizer.read(video, first, count, interval);
  for (; done < count; ++done) sink(&frames[done * resizer.frame_size()]);
}

int64_t FrameCache::read_block(const Video& video, const Resizer& resizer, int64_t first, int64_t count,
                               int64_t interval, const Sink& sink) {
  const int64_t number = first / kBlockFrames, start = first % kBlockFrames, size = resizer.frame_size();
  const int64_t length = frames_in(video, number), bytes = length * size * int64_t{sizeof(float)};
  const auto give = [&](const std::vector<float>& frames) {
    for (int64_t t = 0; t < count; ++t) sink(&frames[(start + t * interval) * size]);
    return count;
  };
  Block& block = *[&] {
    const std::scoped_lock lock(mutex_);
    return &blocks_[{&video, number}];
  }();
  const std::scoped_lock lock(block.mutex);
  if (!block.frames.empty()) return give(block.frames);

  const std::string key = video.digest.empty() ? "" : key_of(video, resizer, number);
  int64_t given = 0;
  if (!key.empty()) {
    const DiskCache::Entry entry = disk_.open(key);
    std::vector<float> frame(size);
    for (; given < count && entry.read(start + given * interval, std::as_writable_bytes(std::span(frame))); ++given)
      sink(frame.data());
  }
  if (given > 0 || block.is_damaged) return given;  // where an entry breaks off, the next call makes it again

  const bool disk_has_room = !key.empty() && disk_.accepts_more();
  const bool to_memory = !(prefers_disk_ && disk_has_room) && reserve_memory(bytes);
  if (!to_memory && !disk_has_room) {
    has_overflowed_ = true;
    return 0;
  }
  has_decoded_ = true;
  std::vector<float> frames;
  try {
    frames = resizer.read(video, number * kBlockFrames, length);
    video.require_unchanged();
  } catch (const InputError&) {
    // The damage may lie outside the clip, which must then be read as it would be without a cache.
    block.is_damaged = true;
    return 0;
  }
  if (to_memory) return give(block.frames = std::move(frames));
  disk_.store(key, std::as_bytes(std::span(frames)), length);
  return give(frames);
}

void FrameCache::fill(int64_t count, const std::function<std::shared_ptr<const Video>(int64_t)>& video_at,
                      const Sizing& resizer_of,
                      const std::function<void(const Video&, std::string_view)>& on_unreadable,
                      const Progress& on_progress) {
  Videos videos(count);
  run_tasks(
      count, [&](int64_t i) { videos[i] = video_at(i); }, "opened {} videos", on_progress);
  std::vector<std::pair<const Video*, int64_t>> tasks;
  for (const auto& video : videos) {
    for (int64_t block = 0; video && !video->digest.empty() && block * kBlockFrames < video->frames;
         block += kBlocksATask)
      tasks.emplace_back(video.get(), block);
  }
  const auto fill_one = [&](int64_t task) {
    const auto [video, block] = tasks[task];
    try {
      fill_video(*video, resizer_of(*video), block,
                 std::min(block + kBlocksATask, ceil_div(video->frames, kBlockFrames)));
    } catch (const InputError& error) {
      on_unreadable(*video, error.what());
    }
    if (!disk_.accepts_more()) fail(lack_of_disk());
  };
  run_tasks(std::ssize(tasks), fill_one, "decoded {} stretches of video", on_progress);
}

void FrameCache::fill_video(const Video& video, const Resizer& resizer, int64_t first_block, int64_t end_block) {
  const int64_t size = resizer.frame_size();
  std::vector<float> frames(frames_in(video, first_block) * size);
  const auto is_stored = [&](int64_t block) {
    return disk_.open(key_of(video, resizer, block))
        .read(frames_in(video, block) - 1, std::as_writable_bytes(std::span(frames).first(size)));
  };
  while (first_block < end_block && is_stored(first_block)) ++first_block;
  while (first_block < end_block && is_stored(end_block - 1)) --end_block;
  if (first_block == end_block) return;

  int64_t number = first_block * kBlockFrames;
  video.read(number, std::min(end_block * kBlockFrames, video.frames) - number, [&](const Frame& frame) {
    const int64_t block = number / kBlockFrames, held = number++ % kBlockFrames + 1;
    resizer.resize(frame, &frames[(held - 1) * size]);
    if (held < frames_in(video, block)) return;
    video.require_unchanged();
    disk_.store(key_of(video, resizer, block), std::as_bytes(std::span(frames).first(held * size)), held);
  });
}

std::string FrameCache::why_slow() const {
  if (has_overflowed_) return disk_.accepts_more() ? "The frames outgrow data.cache_gib: raise it" : lack_of_disk();
  return has_decoded_ ? "Videos are decoded when they are first used: `prepare` does that ahead of time" : "";
}

std::string FrameCache::lack_of_disk() const {
  if (disk_.folder().empty()) return "There is no cache on disk: set machine.cache_dir and machine.cache_limit_gib";
  return concat("The cache in ", disk_.folder().parent_path(),
                " is full, or cannot be written: raise machine.cache_limit_gib, or set machine.cache_dir to a larger "
                "disk");
}

}  // namespace kinema::data
