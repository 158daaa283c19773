#include "data/clips.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>

#include "data/pixels.h"
#include "data/resizer.h"

namespace kinema::data {
namespace {

/// Resized frames in blocks, kept from first use until the budget is spent. Nothing is evicted: under a shuffle no
/// block is likelier to be used next than another.
class FrameCache {
 public:
  static constexpr int64_t kBlockFrames = 64;  // spreads the cost of a seek, without a long wait for a long video

  explicit FrameCache(int64_t budget) : budget_(budget) {}

  /// Returns the number of the footage's first block.
  int64_t add(const Footage& footage) {
    const int64_t first = std::ssize(blocks_);
    if (footage.video->compressed) blocks_.resize(first + ceil_div(footage.frames, kBlockFrames));
    return first;
  }

  /// Null if the frame's block does not fit.
  const float* find(const Footage& footage, int64_t first_block, int64_t frame, const Resizer& resizer) {
    if (!footage.video->compressed) return nullptr;
    Block& block = blocks_[first_block + frame / kBlockFrames];
    const int64_t start = frame - frame % kBlockFrames, count = std::min(kBlockFrames, footage.frames - start);
    const std::scoped_lock lock(block.mutex);
    if (block.frames.empty()) {
      if (!reserve(count * resizer.frame_size() * int64_t{sizeof(float)})) return nullptr;
      block.frames = resizer.read(*footage.video, footage.first + start, count);
    }
    return &block.frames[(frame - start) * resizer.frame_size()];
  }

 private:
  struct Block {
    std::mutex mutex;
    std::vector<float> frames;
  };

  bool reserve(int64_t bytes) {
    for (int64_t left = budget_; left >= bytes;)
      if (budget_.compare_exchange_weak(left, left - bytes)) return true;
    return false;
  }

  std::atomic<int64_t> budget_;
  std::deque<Block> blocks_;
};

std::string counted(int64_t count, std::string_view one, std::string_view many) {
  return concat(count, ' ', count == 1 ? one : many);
}

class Clips : public VideoDataset {
 public:
  Clips(ClipSource source, const VideoOptions& options, Split split)
      : resolution_(options.resolution),
        n_frames_(options.n_frames),
        interval_(options.frame_interval),
        span_(options.span()),
        stride_(split == Split::train ? 1 : options.test_clip_stride),
        item_per_video_(source.item_per_video),
        augments_(split == Split::train && options.augment.value_or(source.augments)),
        filter_(options.antialias ? Resizer::Filter::antialiased : Resizer::Filter::plain),
        cache_(options.cache_bytes) {
    class_names_ = std::move(source.class_names);
    warnings_ = std::move(source.warnings);
    const std::string_view role = split == Split::train        ? "training "
                                  : split == Split::test       ? "test "
                                  : split == Split::validation ? "validation "
                                                               : "";
    require(!source.footage.empty(), options.path, " has no ", role, "videos");

    video_count_ = std::ssize(source.footage) + source.unreadable;
    int64_t longest = 0;
    std::vector<std::string> too_short;
    for (const Footage& footage : source.footage) {
      const Video& video = *footage.video;
      Resizer::check(video);
      longest = std::max(longest, footage.frames);
      if (footage.frames < span_) {
        too_short.push_back(video.name);
        continue;
      }
      entries_.push_back({footage, size_, cache_.add(footage)});
      size_ += item_per_video_ ? 1 : (footage.frames - span_) / stride_ + 1;
    }
    require(size_ > 0, options.path, ": clips have ", span_, " frames, but the longest ", role, "video has ", longest,
            "; lower n_frames");
    if (!too_short.empty())
      warnings_.push_back(concat("left out ", counted(std::ssize(too_short), "video", "videos"), " of fewer than ",
                                 span_, " frames", too_short.size() == 1 ? ": " : ", such as ", too_short[0]));

    description_ = concat(options.path, " (", source.layout, "): ", size_, ' ', role, size_ == 1 ? "clip" : "clips",
                          " of ", n_frames_, 'x', resolution_, 'x', resolution_, " from ",
                          counted(std::ssize(entries_), "video", "videos"));
    if (n_classes() > 0) description_ += ", " + counted(n_classes(), "class", "classes");
    if (augments_) description_ += ", cropped and mirrored at random";
    if (!source.note.empty()) description_ += "; " + source.note;
  }

  int64_t size() const override { return size_; }
  std::string describe() const override { return description_; }
  int64_t video_count() const override { return video_count_; }
  std::string video_name(int64_t index) const override { return entry_of(index).footage.video->name; }

  StateDict pixel_levels() const override {
    return {{"video", tabulate_levels([](int level, int) { return static_cast<float>(level) / 255 - 0.5F; })}};
  }

  std::string item_name(int64_t index) const override {
    const Entry& entry = entry_of(index);
    if (item_per_video_) return entry.footage.video->name;
    const int64_t start = entry.footage.first + (index - entry.first_item) * stride_;
    return concat(entry.footage.video->name, ", frames ", start, " to ", start + span_ - 1);
  }

  StateDict get(int64_t index, ItemRandom& random) const override {
    const Entry& entry = entry_of(index);
    const Footage& footage = entry.footage;
    const Resizer resizer(*footage.video, resolution_, filter_);
    const int64_t start =
        item_per_video_ ? random.below("start", footage.frames - span_ + 1) : (index - entry.first_item) * stride_;
    const auto edge = [&](std::string_view draw, int64_t side) {
      return augments_ ? random.below(draw, side - resolution_ + 1) : (side - resolution_) / 2;
    };
    const int64_t left = edge("left", resizer.width()), top = edge("top", resizer.height());
    const bool mirror = augments_ && random.uniform("mirror") < 0.5;

    const Tensor clip = empty({n_frames_, resolution_, resolution_, 3});
    float* out = clip.data<float>();
    const auto add_frame = [&](const float* frame) {
      out = resizer.crop(frame, {top, left, resolution_, resolution_, mirror}, -0.5F, out);
    };
    int64_t t = 0;
    for (; t < n_frames_; ++t) {
      const float* frame = cache_.find(footage, entry.first_block, start + t * interval_, resizer);
      if (frame == nullptr) break;
      add_frame(frame);
    }
    if (t < n_frames_) {
      const std::vector<float> rest =
          resizer.read(*footage.video, footage.first + start + t * interval_, n_frames_ - t, interval_);
      for (size_t offset = 0; offset < rest.size(); offset += resizer.frame_size()) add_frame(&rest[offset]);
    }

    StateDict item{{"video", clip.permute({3, 0, 1, 2})}};
    if (n_classes() > 0) {
      const Tensor label = empty({}, DType::i64);
      *label.data<int64_t>() = footage.label;
      item.set("label", label);
    }
    return item;
  }

 private:
  struct Entry {
    Footage footage;
    int64_t first_item, first_block;
  };

  const Entry& entry_of(int64_t index) const {
    require(index >= 0 && index < size_, "there is no clip ", index, " among ", size_);
    return std::partition_point(entries_.begin(), entries_.end(),
                                [&](const Entry& entry) { return entry.first_item <= index; })[-1];
  }

  int64_t resolution_, n_frames_, interval_, span_, stride_;
  bool item_per_video_, augments_;
  Resizer::Filter filter_;
  mutable FrameCache cache_;
  std::vector<Entry> entries_;
  int64_t size_ = 0, video_count_ = 0;
  std::string description_;
};

}  // namespace

std::shared_ptr<VideoDataset> make_clips(ClipSource source, const VideoOptions& options, Split split) {
  return std::make_shared<Clips>(std::move(source), options, split);
}

}  // namespace kinema::data
